"""The stored stream of events."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from agentmesh.bus.nats.bulk import read_range
from agentmesh.bus.nats.layout import Layout, token
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.nats.wire import Wire
from agentmesh.bus.records.codec import Unreadable, decode, encode_fields
from agentmesh.events import Event
from agentmesh.tasks import Flag

# Capitals, so that no chain's token is the same.
_NO_CHAIN = "NONE"
# Turns run meanwhile.
_DECODED_AT_ONCE = 100


class EventLog:
    """The mesh's events: written to their stream, and read or followed from it."""

    def __init__(self, wire: Wire, streams: Streams, layout: Layout) -> None:
        self._wire = wire
        self._streams = streams
        self._stream = layout.events

    async def publish(self, fields: Mapping[str, Any]) -> None:
        """Takes an ``Event``'s fields, since most events are never made into one in this process."""
        type, chain = fields["type"], fields.get("chain")
        subject = f"{self._stream.prefix}.{type}.{token(chain) if chain else _NO_CHAIN}"
        data = encode_fields({key: value for key, value in fields.items() if value or value == 0})
        if type == "dropped":
            # It may be the only trace of a message, so wait until it is stored.
            await self._streams.put(subject, data)
        else:
            await self._streams.put_unconfirmed(subject, data)

    @asynccontextmanager
    async def read(
        self, *, chain: str | None, since: float | None, last: int | None, follow: bool
    ) -> AsyncIterator[AsyncIterator[Event]]:
        subject = self._stream.subject(f"*.{token(chain)}" if chain else ">")
        _, end = await self.bounds()
        after = 0 if since is None else await self.last_before(since)
        if last is not None:
            after = max(after, end - last)
        elif since is None:
            after = end
        published = Flag()

        async def events(after: int) -> AsyncIterator[Event]:
            pause = 1.0
            while True:
                while stored := await self._streams.next(self._stream, subject, after):
                    after = stored.seq
                    with suppress(Unreadable):
                        yield decode(Event, stored.data)
                if not follow:
                    return
                # We hear of an event a moment before it can be read, so look again soon.
                pause = 0.005 if await published.wait(pause) else min(pause * 3, 1.0)

        async with self._wire.subscription(subject, published.set):
            yield events(after)

    async def bounds(self) -> tuple[int, int]:
        """The sequences of the first and the last event that are stored, with this process's own so far."""
        await self._streams.catch_up()
        state = await self._streams.state(self._stream)
        return state["first_seq"], state["last_seq"]

    async def at(self, seq: int) -> Event | None:
        stored = await self._streams.next(self._stream, self._stream.subject(">"), seq - 1)
        with suppress(Unreadable):
            return decode(Event, stored.data) if stored and stored.seq == seq else None
        return None

    async def between(self, types: Iterable[str], after: int, through: int) -> list[tuple[int, Event]]:
        """The events of these types with their sequences, in order, and for few requests."""
        events = {}
        for type in types:
            subject = self._stream.subject(f"{type}.*")
            for stored in await read_range(self._wire, self._streams, self._stream, subject, after, through):
                with suppress(Unreadable):
                    events[stored.seq] = decode(Event, stored.data)
                if len(events) % _DECODED_AT_ONCE == 0:
                    await anyio.lowlevel.checkpoint()
        return sorted(events.items())

    async def last_before(self, time: float) -> int:
        """The sequence after which the events are from this time on."""
        first, high = await self.bounds()
        low = max(first - 1, 0)
        while low < high:
            middle = (low + high) // 2
            stored = await self._streams.next(self._stream, self._stream.subject(">"), middle)
            try:
                earlier = stored is not None and decode(Event, stored.data).time < time
            except Unreadable:
                earlier = True
            low, high = (middle + 1, high) if earlier else (low, middle)
        return low
