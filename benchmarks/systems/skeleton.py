"""The mesh's traffic for an echo turn, with padding for records and none of its logic: a floor for its cost.

Subjects, headers, sizes and order are those in the server's trace of ``mesh``.
"""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from agentmesh.bus.nats.layout import Layout
from benchmarks.systems import Ask
from benchmarks.systems.jetstream import pull

#: Takes a subject, data and headers, and returns the stored message's sequence.
Store = Callable[[str, bytes, dict[str, str]], Awaitable[int]]

_LAYOUT = Layout("default")
_PREFIX = _LAYOUT.prefix
_MAIL = f"{_PREFIX}.mail.agent.echo"
_CALLER = "0" * 8
_LIVE = f"{_PREFIX}.live.chain.{_CALLER}"
_AFTER = "Nats-Expected-Last-Subject-Sequence"
_RETENTION = 7 * 86400
_ID_SIZE, _MAIL_SIZE, _OUTCOME_SIZE = 32, 462, 1146
_LOCKED, _UNLOCKED = bytes(232), bytes(181)
_ASKED, _STARTED, _ENDED, _REPLIED, _CHAIN_ENDED = map(bytes, (441, 457, 314, 436, 165))


async def _storing(client: Client) -> Store:
    """Cheaper than nats-py's ``request`` and ``publish_async``: no timer, no random token and no JSON."""
    inbox, numbers = client.new_inbox(), itertools.count()
    waiting: dict[str, asyncio.Future[bytes]] = {}

    async def receive(message: Msg) -> None:
        waiting.pop(message.subject).set_result(message.data)

    async def store(subject: str, data: bytes, headers: dict[str, str]) -> int:
        reply = f"{inbox}.{next(numbers)}"
        answer = waiting[reply] = asyncio.Future()
        await client.publish(subject, data, reply, headers)
        if b'"error"' in (confirmation := await answer):
            raise RuntimeError(f"The server refused {subject}: {confirmation!r}")
        return int(confirmation.rpartition(b":")[2][:-1])

    await client.subscribe(f"{inbox}.*", cb=receive)
    return store


@asynccontextmanager
async def agent(url: str, events: bool = True) -> AsyncIterator[None]:
    async with await nats.connect(url, skip_subject_validation=True) as client, asyncio.TaskGroup() as tasks:
        for config in _LAYOUT.stream_configs(_RETENTION, replicas=1):
            await client.request(f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode(), 10)
        store, publish = await _storing(client), client.publish
        mailboxes: dict[str, asyncio.Queue[Msg]] = {}
        serving = []

        async def serve(mailbox: str) -> None:
            cursor, revision = mailbox.replace(".mail.", ".state.cursor."), 0
            while message := await mailboxes[mailbox].get():
                chain, outcome = message.data[:_ID_SIZE].decode(), message.data.ljust(_OUTCOME_SIZE)
                revision = await store(cursor, _LOCKED, {_AFTER: str(revision)})
                if events:
                    await publish(f"{_PREFIX}.events.turn_started.{chain}", _STARTED)
                    await publish(f"{_PREFIX}.events.turn_ended.{chain}", _ENDED)
                await store(f"{_PREFIX}.chains.{chain}", outcome, {_AFTER: "0"})
                await publish(f"{_LIVE}.{chain}", outcome)
                if events:
                    await publish(f"{_PREFIX}.events.message.{chain}", _REPLIED)
                    await publish(f"{_PREFIX}.events.chain_ended.{chain}", _CHAIN_ENDED)
                revision = await store(cursor, _UNLOCKED, {_AFTER: str(revision)})
                await publish(message.reply)

        async def receive(message: Msg) -> None:
            if message.subject not in mailboxes:
                mailboxes[message.subject] = asyncio.Queue()
                serving.append(tasks.create_task(serve(message.subject)))
            mailboxes[message.subject].put_nowait(message)

        await pull(client, _LAYOUT.mail.name, receive, filter_subject=f"{_MAIL}.*", max_ack_pending=-1)
        yield
        for task in serving:
            task.cancel()


@asynccontextmanager
async def caller(url: str, events: bool = True) -> AsyncIterator[Ask]:
    async with await nats.connect(url, skip_subject_validation=True) as client:
        store = await _storing(client)
        waiting: dict[bytes, asyncio.Future[bytes]] = {}

        async def receive(message: Msg) -> None:
            waiting.pop(message.data[:_ID_SIZE]).set_result(message.data)

        async def ask(session: int, text: str) -> str:
            chain = f"{time.time_ns():016x}{session:08x}{_CALLER}"
            outcome = waiting[chain.encode()] = asyncio.Future()
            if events:
                await client.publish(f"{_PREFIX}.events.message.{chain}", _ASKED)
            mail = (chain + text).encode().ljust(_MAIL_SIZE)
            await store(f"{_MAIL}.{session:032x}", mail, {"Nats-Msg-Id": chain})
            return (await outcome)[_ID_SIZE : _ID_SIZE + len(text)].decode()

        await client.subscribe(f"{_LIVE}.*", cb=receive)
        yield ask
