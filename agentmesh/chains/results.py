"""Follows a chain's log to its end."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.streams import NoStream
from agentmesh.bus.records.codec import Unreadable
from agentmesh.envelope import Envelope, FileRef, Kind
from agentmesh.errors import BusError
from agentmesh.result import Message, Result
from agentmesh.routing.chain import Entry
from agentmesh.tasks import Flag
from agentmesh.usage import Usage

_FIRST_POLL = 1.0
_SLOWEST_POLL = 5.0

OnMessage = Callable[[Message], Awaitable[object]]


class Follower:
    """Gives a chain's entries in order: from the live copies where none is missing, else from the log."""

    def __init__(self, bus: Bus, chain: str, *, is_new: bool) -> None:
        self._bus = bus
        self._chain = chain
        self._live: list[bytes] = []
        self._arrived = Flag()
        self._behind = not is_new
        self._revision = 0
        self.entries: list[Entry] = []

    def hear(self, data: bytes) -> None:
        self._live.append(data)
        self._arrived.set()

    def note_new(self) -> None:
        """The chain began after we started to listen, so its log holds nothing that we won't hear."""
        self._behind = False

    async def skip_to_head(self) -> None:
        """For a reader that needs only the state. The chain must have a record."""
        entry, self._revision = await self._bus.chains.head(self._chain)
        assert entry is not None
        self.entries, self._behind = [entry], False

    async def more(self) -> None:
        """Waits for at least one new entry. An outage of NATS only makes the wait longer."""
        known, pause = len(self.entries), _FIRST_POLL
        while True:
            try:
                await self._catch_up()
            except (Unreadable, NoStream):
                raise
            except BusError:
                self._behind = True
            if len(self.entries) > known:
                return
            if not await self._arrived.wait(pause):
                self._behind, pause = True, min(pause * 2, _SLOWEST_POLL)

    async def result(self, timeout: float | None, on_message: OnMessage | None = None) -> Result:
        await self.wait(timeout, on_message)
        result, files = self.summary(), self.files
        return attrs.evolve(result, attachments=await self._bus.files.load(files)) if files else result

    async def wait(self, timeout: float | None, on_message: OnMessage | None = None) -> None:
        """Until the chain's end. Even with no time at all, one that has ended is read whole."""
        told = 0
        if self._behind:
            await self._catch_up()
        with anyio.move_on_after(timeout):
            while True:
                if on_message:
                    for message in [message for entry in self.entries[told:] for message in entry.messages]:
                        await on_message(transcribed(message))
                    told = len(self.entries)
                if self.entries and self.entries[-1].chain.ended:
                    break
                await self.more()

    async def _catch_up(self) -> None:
        while self._live:
            entry = await self._bus.chains.unpack(
                self._live.pop(0), self.entries[-1] if self.entries else None
            )
            if entry is None or entry.index > self._next_index:
                self._behind = True
            else:
                self._add(entry)
        if self._behind:
            async for entry, revision in self._bus.chains.entries(self._chain, self._revision):
                self._revision = revision
                self._add(entry)
            self._behind = False

    @property
    def _next_index(self) -> int:
        return self.entries[-1].index + 1 if self.entries else 0

    def _add(self, entry: Entry) -> None:
        # An ended chain can still lend its budget, which changes nothing in its result.
        if entry.index >= self._next_index and not (self.entries and self.entries[-1].chain.ended):
            self.entries.append(entry)

    @property
    def files(self) -> tuple[FileRef, ...]:
        """Those of the replies."""
        messages = (message for entry in self.entries for message in entry.messages)
        return tuple(file for message in messages if message.kind is Kind.REPLY for file in message.files)

    def summary(self) -> Result:
        """The result so far, without its files."""
        chain = self.entries[-1].chain if self.entries else None
        messages = [message for entry in self.entries for message in entry.messages]
        replies = [message for message in messages if message.kind is Kind.REPLY]
        return Result(
            status=chain.status if chain and chain.ended else "timeout",
            reason=chain.reason if chain and chain.ended else None,
            text="\n\n".join(reply.text for reply in replies if reply.text),
            chain=self._chain,
            turns=chain.ran if chain else 0,
            transcript=tuple(map(transcribed, messages)),
            report=next((entry.report for entry in reversed(self.entries) if entry.report), None),
            usage=chain.used.usage(chain.ran) if chain else Usage(),
        )


@asynccontextmanager
async def following(bus: Bus, chain: str, *, is_new: bool = False) -> AsyncIterator[Follower]:
    follower = Follower(bus, chain, is_new=is_new)
    async with bus.chains.watch(chain, follower.hear):
        yield follower


def transcribed(message: Envelope) -> Message:
    return Message(
        id=message.id,
        kind=message.kind,
        sender=message.sender,
        recipient=message.recipient,
        text=message.text,
        hops_left=message.hops_left,
        reason=message.reason,
        parent=message.parent,
        time=message.time,
        files=tuple(file.name for file in message.files),
        interim=message.interim,
        question=message.question,
    )
