"""The clients: they send each session's messages in order, and record what comes back."""

import math
from collections import defaultdict
from functools import partial

import anyio

from agentmesh.errors import BusError, MeshError
from tests.faults.plan import JOBS, way_of
from tests.faults.record import Record

# So that a backlog of thousands is not thousands of waiting clients too.
WAITERS_PER_SESSION = 8


class Traffic:
    def __init__(self, client, record, tasks):
        self._client = client
        self._record = record
        self._tasks = tasks
        self._queues = {}
        self._waiters = defaultdict(partial(anyio.Semaphore, WAITERS_PER_SESSION))
        self._jobs = {}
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
        if way_of(tag.peer) == "chat":
            self._unshown.add(key)
            self._jobs[key] = JOBS[tag.job]
            self._record.add("said", peer=tag.peer, n=tag.n, text=str(tag))
            return
        if tag.peer not in self._queues:
            self._queues[tag.peer], queue = anyio.create_memory_object_stream(math.inf)
            self._tasks.start_soon(self._send_in_order, queue)
        self._queues[tag.peer].send_nowait(tag)

    async def spread(self, tags, seconds):
        began = anyio.current_time()
        for index, tag in enumerate(tags):
            await anyio.sleep_until(began + seconds * index / len(tags))
            self.offer(tag)

    async def settle(self, keys, patience):
        """Waits for these messages, until none of them has ended for ``patience`` seconds."""
        deadline = anyio.current_time() + patience
        while keys and anyio.current_time() < deadline:
            await anyio.sleep(0.1)
            if (left := keys & self.open) != keys:
                keys, deadline = left, anyio.current_time() + patience

    async def _send_in_order(self, queue):
        with queue:
            async for tag in queue:
                await (self._ask if way_of(tag.peer) == "ask" else self._send)(tag)

    async def _send(self, tag):
        chain = await self._insist(partial(self._client.send, "front", str(tag), peer=tag.peer, id=tag.n))
        self._record.add("accepted", peer=tag.peer, n=tag.n, chain=chain)

    async def _ask(self, tag):
        """With no ``id``, which is the mesh's shortest path. After an error it may or may not have run."""
        try:
            await self._wait(tag.peer, tag.n, partial(self._client.ask, "front", str(tag), peer=tag.peer))
        except BusError as error:
            self._record.add("refused", peer=tag.peer, n=tag.n, error=str(error))
            self._unended.discard((tag.peer, tag.n))

    async def _collect(self, peer, n, chain):
        async with self._waiters[peer]:
            try:
                await self._insist(partial(self._wait, peer, n, partial(self._client.result, chain)))
            except MeshError as error:
                self._record.add("error", peer=peer, n=n, error=str(error))

    async def _wait(self, peer, n, call):
        async def on_message(message):
            if message.kind == "reply":
                self._record.add("reply", peer=peer, n=n, id=message.id, text=message.text)

        result = await call(on_message=on_message)
        self._record.add(
            "result", peer=peer, n=n, status=result.status, reason=result.reason, turns=result.turns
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
                    case "shown":
                        limit = self._jobs[line.peer, line.n].limit
                        if line.reason == limit if limit else line.kind == "reply":
                            self._unshown.discard((line.peer, line.n))
            await anyio.sleep(0.02)
