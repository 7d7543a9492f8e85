"""The clients: they send each session's messages in order, and record what comes back."""

import math
from collections import defaultdict
from contextlib import nullcontext
from functools import partial

import anyio

from agentmesh import Attachment
from agentmesh.errors import BusError, MeshError
from tests.faults.channel import say, service_beside
from tests.faults.plan import JOBS, answer_of, digest, document, way_of
from tests.faults.record import Record

# So that a backlog of thousands is not thousands of waiting clients too.
WAITERS_PER_SESSION = 8


class Traffic:
    def __init__(self, client, record, tasks, patience):
        self._patience = patience
        self._client = client
        self._record = record
        self._tasks = tasks
        self._queues = {}
        self._waiters = defaultdict(partial(anyio.Semaphore, WAITERS_PER_SESSION))
        self._service = service_beside(record)
        self._jobs = {}
        self._questions = defaultdict(anyio.Event)
        self._unshown = set()
        self._unended = set()
        #: The node of each run that has not ended.
        self.running = {}
        self.channel_node = None
        tasks.start_soon(self._follow)

    @property
    def open(self):
        """The messages whose outcome has not reached their sender, as (peer, n)."""
        return self._unended | self._unshown

    def offer(self, tag):
        key = tag.peer, tag.n
        self._record.add("offered", peer=tag.peer, n=tag.n, job=tag.job)
        self._unended.add(key)
        self._jobs[key] = tag.job
        if way_of(tag.peer) == "chat":
            self._unshown.add(key)
        if tag.peer not in self._queues:
            self._queues[tag.peer], queue = anyio.create_memory_object_stream(math.inf)
            self._tasks.start_soon(self._send_in_order, queue)
        self._queues[tag.peer].send_nowait(tag)

    async def spread(self, tags, seconds, most_open):
        """Takes longer if need be: while ``most_open`` messages are unanswered, the next one waits."""
        began = anyio.current_time()
        for index, tag in enumerate(tags):
            if (due := began + seconds * index / len(tags)) > anyio.current_time():
                await anyio.sleep_until(due)
            deadline = anyio.current_time() + self._patience
            while max(len(self._unended), len(self._unshown)) >= most_open:
                assert anyio.current_time() < deadline, f"{most_open} messages are stuck"
                await anyio.sleep(0.02)
            self.offer(tag)

    async def settle(self, keys):
        """Waits for these messages, until none of them has ended for ``patience`` seconds."""
        deadline = anyio.current_time() + self._patience
        while keys and anyio.current_time() < deadline:
            await anyio.sleep(0.1)
            if (left := keys & self.open) != keys:
                keys, deadline = left, anyio.current_time() + self._patience

    async def _send_in_order(self, queue):
        with queue:
            async for tag in queue:
                await {"chat": self._say, "ask": self._ask, "send": self._send}[way_of(tag.peer)](tag)

    async def _say(self, tag):
        say(self._service, tag)
        if tag.job == "question":
            # Whatever a person says next is the answer.
            await self._questions[tag.peer, tag.n].wait()
            say(self._service, tag, answer_of(tag.peer, tag.n))

    async def _send(self, tag):
        chain = await self._insist(_call(self._client.send, tag, id=tag.n, questions=tag.job == "question"))
        self._record.add("accepted", peer=tag.peer, n=tag.n, chain=chain)

    async def _ask(self, tag):
        """With no ``id``, which is the mesh's shortest path. After an error it may or may not have run."""
        try:
            await self._wait(tag.peer, tag.n, _call(self._client.ask, tag))
        except BusError as error:
            self._record.add("refused", peer=tag.peer, n=tag.n, error=str(error))
            self._unended.discard((tag.peer, tag.n))

    async def _collect(self, peer, n, chain):
        # The chains before a question may wait for its session.
        async with nullcontext() if self._jobs[peer, n] == "question" else self._waiters[peer]:
            try:
                await self._insist(partial(self._wait, peer, n, partial(self._client.result, chain)))
            except MeshError as error:
                self._record.add("error", peer=peer, n=n, error=str(error))

    async def _wait(self, peer, n, call):
        # Noted only if this call returns. After an error, the next one is told the chain from its start.
        replies = []

        async def on_message(message):
            if message.kind == "reply":
                replies.append(message)

        async def on_question(question):
            return answer_of(peer, n)

        answers = self._jobs[peer, n] == "question" and way_of(peer) != "chat"
        result = await call(on_message=on_message, on_question=on_question if answers else None)
        for reply in replies:
            self._record.add("reply", peer=peer, n=n, id=reply.id, text=reply.text)
        self._record.add(
            "result",
            peer=peer,
            n=n,
            status=result.status,
            reason=result.reason,
            turns=result.turns,
            tokens=result.usage.input_tokens,
            files=[digest(file.data) for file in result.attachments],
        )
        self._unended.discard((peer, n))

    async def _insist(self, call):
        while True:
            try:
                return await call()
            except BusError:
                await anyio.sleep(0.5)

    async def _follow(self):
        record, accepted = Record(self._record.path), set()
        while True:
            for line in record.news():
                match line.what:
                    case "start":
                        self.running[line.run] = line.node
                    case "end":
                        self.running.pop(line.run, None)
                    case "healed" if line.kind == "kill":
                        self.running = {run: node for run, node in self.running.items() if node != line.node}
                    case "listening":
                        self.channel_node = line.node
                    case "accepted" if (line.peer, line.n) not in accepted:
                        accepted.add((line.peer, line.n))
                        self._tasks.start_soon(self._collect, line.peer, line.n, line.chain)
                    case "shown" if line.asks:
                        self._questions[line.peer, line.n].set()
                    case "shown":
                        limit = JOBS[self._jobs[line.peer, line.n]].limit
                        if line.reason == limit if limit else line.kind == "reply":
                            self._unshown.discard((line.peer, line.n))
            await anyio.sleep(0.02)


def _call(method, tag, **options):
    files = [Attachment("document.bin", document(tag.peer, tag.n))] if tag.job == "file" else []
    return partial(method, "front", str(tag), peer=tag.peer, attachments=files, **options)
