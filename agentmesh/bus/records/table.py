"""Records by key, with compare-and-set: a stream that keeps the last message of each subject."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.records.files import Files

T = TypeVar("T")


async def back_off(conflicts: int) -> None:
    """Spreads out the writers that compete for one record."""
    await anyio.sleep(random.uniform(0, min(0.002 * 2 ** min(conflicts, 8), 0.2)))


class Table(Generic[T]):
    """Records of one class. Keys must be safe in a subject: tokens or digests, joined by dots."""

    def __init__(self, streams: Streams, files: Files, stream: Stream, name: str, cls: type[T]) -> None:
        self._streams = streams
        self._files = files
        self._stream = stream
        self._prefix = stream.subject(name) + "."
        self._cls = cls

    async def read(self, key: str) -> tuple[T | None, int]:
        """The record and its revision, which is 0 if there is none."""
        stored = await self._streams.last(self._stream, self._prefix + key)
        return (await self._files.unpack(self._cls, stored.data), stored.seq) if stored else (None, 0)

    async def get(self, key: str) -> T | None:
        return (await self.read(key))[0]

    async def put(self, key: str, record: T) -> None:
        await self._streams.put(self._prefix + key, await self._files.pack(record))

    async def replace(self, key: str, record: T, revision: int) -> int | None:
        """The new revision, or None if someone else wrote first."""
        return await self._streams.put_after(
            self._stream, self._prefix + key, await self._files.pack(record), revision
        )

    async def change(self, key: str, update: Callable[[T | None], Awaitable[T | None]]) -> T | None:
        """Applies ``update`` until it wins. An update that returns None leaves the record as it is."""
        conflicts = 0
        while True:
            current, revision = await self.read(key)
            changed = await update(current)
            if changed is None:
                return current
            if await self.replace(key, changed, revision):
                return changed
            conflicts += 1
            await back_off(conflicts)

    async def delete(self, pattern: str) -> None:
        await self._streams.purge(self._stream, self._prefix + pattern)

    async def items(self, pattern: str = ">") -> AsyncIterator[tuple[str, T]]:
        """Oldest write first. A record that is rewritten meanwhile comes twice."""
        async for stored in self._streams.scan(self._stream, self._prefix + pattern):
            yield stored.subject.removeprefix(self._prefix), await self._files.unpack(self._cls, stored.data)
