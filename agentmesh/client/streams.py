"""What a client reads as it happens: the mesh's events, and one chain's updates."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import anyio

from agentmesh.bus.bus import Bus
from agentmesh.chains import audience
from agentmesh.chains.results import Follower
from agentmesh.chat import Progress
from agentmesh.events import Event
from agentmesh.result import Message, Result
from agentmesh.tasks import Apart, background

T = TypeVar("T")

Update = Message | Progress | Result


class EventStream:
    """The mesh's events. Use ``async for``, inside ``async with`` to unsubscribe at a known point."""

    def __init__(self, reading: AbstractAsyncContextManager[AsyncIterator[Event]]) -> None:
        self._reading = reading

    async def __aenter__(self) -> AsyncIterator[Event]:
        return await self._reading.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._reading.__aexit__(*error)

    async def __aiter__(self) -> AsyncIterator[Event]:
        async with self as events:
            async for event in events:
                yield event


@asynccontextmanager
async def updates(bus: Bus, chain: str, follower: Follower) -> AsyncIterator[AsyncIterator[Update]]:
    """Nothing piles up for a slow reader: messages wait in the chain's log, and progress is skipped."""
    send, receive = anyio.create_memory_object_stream[Update]()

    async def relay() -> None:
        with send:
            async with audience.listening(bus, audience.of(None, chain), send.send, None):
                result = await follower.result(None, send.send)
            await send.send(result)

    with receive:
        async with background() as tasks:
            tasks.start_soon(relay)
            yield receive


async def relayed(
    produce: Callable[[Callable[[T], Awaitable[None]]], Awaitable[None]],
) -> AsyncGenerator[T, None]:
    """What ``produce`` sends from a task of its own, so that the reader may leave at any point."""
    send, receive = anyio.create_memory_object_stream[T]()
    producer = Apart(partial(produce, send.send), anyio.CancelScope(), on_end=send.close)
    try:
        async for item in receive:
            yield item
        producer.result()
    finally:
        await producer.cancel(None)
        receive.close()
