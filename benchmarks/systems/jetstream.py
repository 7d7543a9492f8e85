"""Bare JetStream: a stored request and a stored reply, each acknowledged. No ordering and no limits."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy

from benchmarks.systems import Ask

_BATCH = 1000


async def _store(jetstream: JetStreamContext, subject: str, data: bytes) -> None:
    """Waits for the server's confirmation as ``publish`` does, but without a timer for each message."""
    await (await jetstream.publish_async(subject, data))


async def pull(client: Client, stream: str, handle: Callable[[Msg], Awaitable[None]], **config: Any) -> None:
    """A standing pull: the next batch is asked for while half of the last is still to come."""
    await client.jetstream().add_consumer(
        stream, durable_name="reader", ack_policy=AckPolicy.EXPLICIT, **config
    )
    inbox, received = client.new_inbox(), itertools.count(1)

    async def ask_for(count: int) -> None:
        await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.reader", b'{"batch":%d}' % count, inbox)

    async def receive(message: Msg) -> None:
        if next(received) % (_BATCH // 2) == 0:
            await ask_for(_BATCH // 2)
        await handle(message)

    await client.subscribe(inbox, cb=receive)
    await ask_for(_BATCH)


@asynccontextmanager
async def agent(url: str) -> AsyncIterator[None]:
    async with await nats.connect(url) as client, asyncio.TaskGroup() as tasks:
        jetstream = client.jetstream()
        for stream in ("requests", "replies"):
            await jetstream.add_stream(name=stream, subjects=[f"{stream}.*"])

        async def answer(message: Msg) -> None:
            await _store(jetstream, message.subject.replace("requests", "replies"), message.data)
            await message.ack()

        async def start_answering(message: Msg) -> None:
            tasks.create_task(answer(message))

        await pull(client, "requests", start_answering)
        yield


@asynccontextmanager
async def caller(url: str) -> AsyncIterator[Ask]:
    async with await nats.connect(url) as client:
        jetstream = client.jetstream()
        waiting: dict[str, asyncio.Future[bytes]] = {}

        async def receive(message: Msg) -> None:
            waiting.pop(message.subject).set_result(message.data)
            await message.ack()

        async def ask(session: int, text: str) -> str:
            reply = waiting[f"replies.{session}"] = asyncio.Future()
            await _store(jetstream, f"requests.{session}", text.encode())
            return (await reply).decode()

        await pull(client, "replies", receive)
        yield ask
