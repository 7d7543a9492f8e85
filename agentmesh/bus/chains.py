"""Each chain is a log on its own subject. The last entry holds its state; all of them, its transcript."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import attrs
from nats.aio.msg import Msg

from agentmesh.bus.nats.layout import Layout, token
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.nats.wire import Wire
from agentmesh.bus.records.files import Files
from agentmesh.envelope import Envelope
from agentmesh.routing.chain import Entry

_HOME_LENGTH = 8


@attrs.frozen
class _Sent:
    """An entry, read for its messages alone."""

    messages: list[Envelope] = attrs.Factory(list)


class Chains:
    """The logs of all chains: reading, appending and watching."""

    def __init__(self, wire: Wire, streams: Streams, files: Files, layout: Layout) -> None:
        self._wire = wire
        self._streams = streams
        self._files = files
        self._layout = layout
        # Our own chain ids all end in this, so that one standing subscription hears of them all.
        self._home = secrets.token_hex(_HOME_LENGTH // 2)
        self._watchers: dict[str, list[Callable[[bytes], None]]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._wire.subscription(self._layout.live(f"chain.{self._home}.*"), self._tell_watchers):
            yield

    def new_id(self) -> str:
        return secrets.token_hex(16 - _HOME_LENGTH // 2) + self._home

    async def head(self, chain: str) -> tuple[Entry | None, int]:
        """The last entry and its revision, which is 0 if there is none."""
        stored = await self._streams.last(self._layout.chains, self._subject(chain))
        return (await self._files.unpack(Entry, stored.data), stored.seq) if stored else (None, 0)

    async def append(self, entry: Entry, revision: int) -> bool:
        """False if someone else changed the chain first."""
        chain, data = entry.chain.id, await self._files.pack(entry)
        if not await self._streams.put_after(self._layout.chains, self._subject(chain), data, revision):
            return False
        await self._wire.publish(self._live_subject(chain), data)
        return True

    async def entries(self, chain: str, after: int = 0) -> AsyncIterator[tuple[Entry, int]]:
        async for stored in self._streams.scan(self._layout.chains, self._subject(chain), after):
            yield await self._files.unpack(Entry, stored.data), stored.seq

    async def messages_after(self, chain: str, revision: int) -> list[Envelope]:
        """Those of the entry that follows this revision."""
        stored = await self._streams.next(self._layout.chains, self._subject(chain), revision)
        return (await self._files.unpack(_Sent, stored.data)).messages if stored else []

    async def unpack(self, data: bytes) -> Entry:
        return await self._files.unpack(Entry, data)

    @asynccontextmanager
    async def watch(self, chain: str, callback: Callable[[bytes], None]) -> AsyncIterator[None]:
        """Calls back with each new entry, still packed. Best effort: the log is the truth."""
        if chain.endswith(self._home):
            with self._watcher(chain, callback):
                yield
        else:
            async with self._wire.subscription(
                self._live_subject(chain), lambda message: callback(message.data)
            ):
                yield

    @contextmanager
    def _watcher(self, chain: str, callback: Callable[[bytes], None]) -> Iterator[None]:
        watchers = self._watchers.setdefault(chain, [])
        watchers.append(callback)
        try:
            yield
        finally:
            watchers.remove(callback)
            if not watchers:
                del self._watchers[chain]

    def _tell_watchers(self, message: Msg) -> None:
        for callback in self._watchers.get(message.subject.rpartition(".")[2], ()):
            callback(message.data)

    def _subject(self, chain: str) -> str:
        return self._layout.chains.subject(token(chain))

    def _live_subject(self, chain: str) -> str:
        name = token(chain)
        return self._layout.live(f"chain.{name[-_HOME_LENGTH:]}.{name}")
