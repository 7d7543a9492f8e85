"""Records by key, with compare-and-set: a stream that keeps the last message of each subject."""

from __future__ import annotations

import base64
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Generic, TypeVar

import anyio
import attrs

from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import NO_MESSAGE, ApiError, Streams
from agentmesh.bus.newest import Newest
from agentmesh.bus.records.codec import Unreadable
from agentmesh.bus.records.files import Files

T = TypeVar("T")

_WRITES_KEPT = 128


async def back_off(conflicts: int) -> None:
    """Spreads out the writers that compete for one record."""
    await anyio.sleep(random.uniform(0, min(0.002 * 2 ** min(conflicts, 8), 0.2)))


@attrs.frozen
class Row(Generic[T]):
    """A record as it is stored. ``time`` is when, by the server's clock."""

    key: str
    #: None if it can't be read.
    record: T | None
    revision: int
    time: float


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

    async def remove(self, revision: int) -> bool:
        """Deletes the record that has this revision. False if it has been rewritten or deleted since."""
        return await self._streams.remove(self._stream, revision)

    async def last_revision(self) -> int:
        """No record has a higher one."""
        return int((await self._streams.state(self._stream))["last_seq"])

    async def written_after(self, revision: int) -> Row[T] | None:
        query = {"seq": revision + 1, "next_by_subj": self._prefix + ">"}
        try:
            message = (await self._streams.api(f"STREAM.MSG.GET.{self._stream.name}", query))["message"]
        except ApiError as error:
            if error.code != NO_MESSAGE:
                raise
            return None
        record = None
        with suppress(Unreadable):
            record = await self._files.unpack(self._cls, base64.b64decode(message.get("data", "")))
        written = datetime.fromisoformat(message["time"]).timestamp()
        return Row(message["subject"].removeprefix(self._prefix), record, message["seq"], written)

    async def items(
        self, pattern: str = ">", *, after: int = 0, through: float = math.inf
    ) -> AsyncIterator[tuple[str, T]]:
        """Oldest write first, between these revisions. A record that is rewritten meanwhile comes twice."""
        async for stored in self._streams.scan(self._stream, self._prefix + pattern, after):
            if stored.seq > through:
                return
            yield stored.subject.removeprefix(self._prefix), await self._files.unpack(self._cls, stored.data)


class BusyTable(Table[T]):
    """For frozen records that one process changes again and again. A change is first tried with no read."""

    def __init__(self, streams: Streams, files: Files, stream: Stream, name: str, cls: type[T]) -> None:
        super().__init__(streams, files, stream, name, cls)
        self._written = Newest[str, tuple[T, int]](_WRITES_KEPT)

    def forget(self) -> None:
        self._written.clear()

    async def replace(self, key: str, record: T, revision: int) -> int | None:
        if written := await super().replace(key, record, revision):
            self._written.keep(key, (record, written))
        return written

    async def change(self, key: str, update: Callable[[T | None], Awaitable[T | None]]) -> T | None:
        # Only a write proves that the record was still ours, so "no change" needs the read.
        if last := self._written.pop(key, None):
            changed = await update(last[0])
            if changed is not None and await self.replace(key, changed, last[1]):
                return changed
        return await super().change(key, update)
