"""FastStream on JetStream: a stored request and a stored reply, each acknowledged."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from faststream.nats import JStream, NatsBroker, PullSub

from benchmarks.systems import LANES, Ask

Body = dict[str, Any]


@asynccontextmanager
async def _reading(url: str, stream: str, handle: Callable[[Body], Awaitable[None]]) -> AsyncIterator[Any]:
    # Pulling, with no log and no validation, takes about half the CPU of a push consumer with workers.
    broker = NatsBroker(url, logger=None, apply_types=False)
    broker.subscriber(stream, stream=JStream(stream), durable="reader", pull_sub=PullSub(LANES))(handle)
    await broker.start()
    yield broker
    await broker.stop()


@asynccontextmanager
async def agent(url: str) -> AsyncIterator[None]:
    async def echo(body: Body) -> None:
        await broker.publish(body, "replies", stream="replies")

    async with _reading(url, "requests", echo) as broker:
        yield


@asynccontextmanager
async def caller(url: str) -> AsyncIterator[Ask]:
    waiting: dict[int, asyncio.Future[str]] = {}

    async def receive(body: Body) -> None:
        waiting.pop(body["session"]).set_result(body["text"])

    async def ask(session: int, text: str) -> str:
        reply = waiting[session] = asyncio.Future()
        await broker.publish({"session": session, "text": text}, "requests", stream="requests")
        return await reply

    async with _reading(url, "replies", receive) as broker:
        yield ask
