"""Each chain is a log on its own subject. The last entry holds its state; all of them, its transcript."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import ClassVar

import attrs
from nats.aio.msg import Msg

from agentmesh.bus.nats.bulk import read_backwards
from agentmesh.bus.nats.layout import Layout, token
from agentmesh.bus.nats.streams import Stored, Streams
from agentmesh.bus.nats.wire import Wire
from agentmesh.bus.newest import Newest
from agentmesh.bus.patches import WIDE, Patch, Replay
from agentmesh.bus.records.codec import Unreadable, decode, to_fields
from agentmesh.bus.records.files import Files
from agentmesh.envelope import Envelope
from agentmesh.errors import Reason
from agentmesh.routing.chain import Chain, Entry

_HOME_LENGTH = 8
_REPLAYS_KEPT = 64
_WRITES_KEPT = 256
_LARGEST_WRITE_KEPT = 16 * 1024


@attrs.frozen
class _Sent:
    """An entry, read for its messages alone."""

    FORMAT: ClassVar[int] = Entry.FORMAT

    messages: list[Envelope] = attrs.Factory(list)


@attrs.frozen
class Logged:
    """An entry of any chain's log, as it is stored."""

    chain: str
    revision: int
    size: int
    #: None if it can't be read.
    entry: Entry | Patch | None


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
        self._replays = Newest[str, Replay](_REPLAYS_KEPT)
        #: The first entries that we wrote. By salt too, since an id can be used again once it has expired.
        self._openings = Newest[tuple[str, str], bytes](_WRITES_KEPT)
        #: Our last entry of each open chain, if whole: a patch needs the log, which mending renumbers.
        self._written = Newest[str, Stored](_WRITES_KEPT)
        # A server that has lost its last writes gives their revisions again.
        wire.on_reconnect.append(self._written.clear)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._wire.subscription(self._layout.live(f"chain.{self._home}.*"), self._tell_watchers):
            yield

    def new_id(self) -> str:
        return secrets.token_hex(16 - _HOME_LENGTH // 2) + self._home

    async def head(self, chain: str) -> tuple[Entry | None, int]:
        """The last entry and its revision, which is 0 if there is none."""
        stored = await self._streams.last(self._layout.chains, self._subject(chain))
        return await self._as_head(chain, stored) if stored else (None, 0)

    async def written_after(self, chain: str, revision: int) -> tuple[Entry, int] | None:
        """The head as this process last left it, if that is past this revision. Others may have gone on."""
        stored = self._written.get(chain)
        return await self._as_head(chain, stored) if stored and stored.seq > revision else None

    async def _as_head(self, chain: str, stored: Stored) -> tuple[Entry, int]:
        entry, replay = await self._read(stored, self._replays.get(chain))
        if entry is None:
            entry, replay = await self._read(stored, await self._replay_before(chain, stored.seq))
        if entry is None:
            raise Unreadable("A part of this chain's log is gone.", reason=Reason.EXPIRED)
        if replay:
            self._replays.keep(chain, replay)
        return entry, stored.seq

    async def append(self, entry: Entry, revision: int) -> bool:
        """False if someone else changed the chain first."""
        chain = entry.chain.id
        replay = self._replays.get(chain)
        patch = replay.patch_for(entry) if replay and replay.revision == revision else None
        data = await self._files.pack(patch or entry)
        subject = self._subject(chain)
        self._written.pop(chain, None)
        seq = await self._streams.put_after(self._layout.chains, subject, data, revision)
        if not seq:
            return False
        if not (patch or entry.chain.ended) and len(data) <= _LARGEST_WRITE_KEPT:
            self._written.keep(chain, Stored(seq, subject, data))
            if not revision:
                self._openings.keep((chain, entry.chain.salt), data)
        await self._wire.publish(self._live_subject(chain), data)
        return True

    async def entries(self, chain: str, after: int = 0) -> AsyncIterator[tuple[Entry, int]]:
        replay, is_first = self._replays.get(chain), True
        async for stored in self._streams.scan(self._layout.chains, self._subject(chain), after):
            entry, replay = await self._read(stored, replay)
            if entry is None and is_first and after:
                entry, replay = await self._read(stored, await self._replay_before(chain, stored.seq))
            is_first = False
            if entry:
                yield entry, stored.seq

    async def newest_revision(self) -> int:
        """Among the entries of all chains."""
        return int((await self._streams.state(self._layout.chains))["last_seq"])

    async def first_revision(self, chain: str) -> int | None:
        stored = await self._streams.next(self._layout.chains, self._subject(chain), 0)
        return stored.seq if stored else None

    async def backwards(self, through: int) -> AsyncIterator[Logged]:
        """The entries of all chains, from this revision down, for few requests."""
        stream = self._layout.chains
        async for stored in read_backwards(self._wire, self._streams, stream, through):
            data, entry = stored.data, None
            with suppress(Unreadable):
                data = await self._files.unpacked(data)
                entry = decode(Patch, data) if Patch.is_in(data) else decode(Entry, data)
            yield Logged(stream.key(stored.subject), stored.seq, len(data), entry)

    async def ids(self) -> AsyncIterator[str]:
        """The chain of each entry, the newest first.

        Not by the server's list of subjects, which takes it seconds to make for 100,000 chains.
        """
        stream, newest = self._layout.chains, await self.newest_revision()
        async for stored in read_backwards(self._wire, self._streams, stream, newest, with_data=False):
            yield stream.key(stored.subject)

    async def first_messages(self, chain: Chain) -> list[Envelope]:
        if data := self._openings.get((chain.id, chain.salt)):
            return (await self._files.unpack(_Sent, data)).messages
        return await self.messages_after(chain.id, 0)

    async def messages_after(self, chain: str, revision: int) -> list[Envelope]:
        """Those of the entry that follows this revision."""
        stored = await self._streams.next(self._layout.chains, self._subject(chain), revision)
        return (await self._files.unpack(_Sent, stored.data)).messages if stored else []

    async def unpack(self, data: bytes, previous: Entry | None) -> Entry | None:
        """An entry as ``watch`` gives it. None for a patch that doesn't follow ``previous``."""
        data = await self._files.unpacked(data)
        if not Patch.is_in(data):
            return decode(Entry, data)
        patch = decode(Patch, data)
        if previous is None or patch.index != previous.index + 1:
            return None
        return patch.entry(patch.applied_to(to_fields(previous.chain)))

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

    async def _read(self, stored: Stored, before: Replay | None) -> tuple[Entry | None, Replay | None]:
        """The entry, and what the next is read with. None for a patch whose earlier entries are gone."""
        data = await self._files.unpacked(stored.data)
        if not Patch.is_in(data):
            entry = decode(Entry, data)
            return entry, Replay.of(entry, stored.seq) if len(data) > WIDE and not entry.chain.ended else None
        patch = decode(Patch, data)
        replay = before and before.after(patch, stored.seq)
        return patch.entry(replay.state) if replay else None, replay

    async def _replay_before(self, chain: str, revision: int) -> Replay | None:
        """Goes on from what this process read last, or else from the start of the log."""
        replay = self._replays.get(chain)
        replay = replay if replay and replay.revision <= revision else None
        async for stored in self._streams.scan(
            self._layout.chains, self._subject(chain), replay.revision if replay else 0
        ):
            if stored.seq >= revision:
                break
            _, replay = await self._read(stored, replay)
        return replay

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
