"""FastStream on JetStream: a stored request and a stored reply, each acknowledged."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from faststream.nats import JStream, NatsBroker

from benchmarks.systems import LANES, Ask


@asynccontextmanager
async def agent(url: str) -> AsyncIterator[None]:
    broker = NatsBroker(url, logger=None)

    @broker.subscriber("requests", stream=JStream("requests"), durable="reader", max_workers=LANES)
    async def echo(session: int, text: str) -> None:
        await broker.publish({"session": session, "text": text}, "replies", stream="replies")

    await broker.start()
    yield
    await broker.stop()


@asynccontextmanager
async def caller(url: str) -> AsyncIterator[Ask]:
    broker = NatsBroker(url, logger=None)
    waiting: dict[int, asyncio.Future[str]] = {}

    @broker.subscriber("replies", stream=JStream("replies"), durable="reader")
    async def receive(session: int, text: str) -> None:
        waiting.pop(session).set_result(text)

    async def ask(session: int, text: str) -> str:
        reply = waiting[session] = asyncio.Future()
        await broker.publish({"session": session, "text": text}, "requests", stream="requests")
        return await reply

    await broker.start()
    yield ask
    await broker.stop()
