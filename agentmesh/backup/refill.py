"""Puts an archive's messages into empty streams, and posts what its chains had stored and its mail lacks."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

from agentmesh.backup.archive import Reader
from agentmesh.backup.cut import cursors_of
from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import Cursor, Owner, posting_id
from agentmesh.bus.nats.layout import Role, Stream
from agentmesh.bus.nats.streams import Stored
from agentmesh.bus.records.codec import Unreadable, decode, encode
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Envelope
from agentmesh.node import salvage
from agentmesh.routing.chain import Entry

_MESSAGES_AT_ONCE, _BYTES_AT_ONCE = 256, 2**20
# The first reader of a consumer sets its own.
_ANY_TERM = 15.0


class Refill:
    """A log keeps its sequences, since records point into it. The mail gets new ones, and cursors follow."""

    def __init__(self, bus: Bus, reader: Reader) -> None:
        self._bus = bus
        self._reader = reader
        self._manifest = reader.manifest
        self._cursors: dict[str, Cursor] = {}
        #: The chains that may have more to post, each with its first entry after ``settled``, or 0.
        self._unsettled: dict[str, int] = {}

    async def run(self) -> int:
        """Returns how many messages wait."""
        bus, layout = self._bus, self._bus.layout
        for name, copy in self._manifest.streams.items():
            stream, messages = Stream(name, ""), self._reader.messages(name)
            if copy.is_table:
                await self._fill_table(stream, self._records(messages))
            elif name != layout.mail.name:
                await self._fill_log(
                    stream, self._noted(messages) if name == layout.chains.name else messages
                )
                await self._skip_to(stream, copy.last + 1)
        await bus.roster.refresh()
        await self._fill_mail()
        await self._post_the_rest()
        # This makes each holder ask a message's chain whether it has run.
        await salvage.deliver_again(bus)
        for role, name in self._manifest.owners:
            await bus.mailboxes.ensure_consumer(Owner(cast(Role, role), name), _ANY_TERM)
        return int((await bus.streams.state(layout.mail))["messages"])

    def _records(self, messages: Iterable[Stored]) -> Iterator[tuple[str, bytes]]:
        """Holds the cursors back for the mail. Declarations would outlive the nodes that they speak for."""
        cursors, declarations = cursors_of(self._bus), self._bus.layout.roster.subject("declaration.")
        for _, subject, data in messages:
            if subject.startswith(cursors):
                self._cursors[subject.removeprefix(cursors)] = decode(Cursor, data)
            elif not subject.startswith(declarations):
                yield subject, data

    def _noted(self, entries: Iterable[Stored]) -> Iterator[Stored]:
        for stored in entries:
            chain = self._bus.layout.chains.key(stored.subject)
            if stored.seq > self._manifest.settled:
                self._unsettled[chain] = self._unsettled.get(chain) or stored.seq
            else:
                self._unsettled[chain] = 0
                # A patch or a pointer is no entry by itself, and is looked at later.
                with suppress(Unreadable):
                    if decode(Entry, stored.data).chain.ended:
                        del self._unsettled[chain]
            yield stored

    async def _fill_table(self, stream: Stream, records: Iterable[tuple[str, bytes]]) -> None:
        numbered = enumerate(records, (await self._bus.streams.state(stream))["last_seq"] + 1)
        for batch in _batches(Stored(seq, *record) for seq, record in numbered):
            await self._bus.streams.put_all(stream, batch)

    async def _fill_log(self, stream: Stream, messages: Iterable[Stored]) -> None:
        following = 1
        for batch in _batches(messages):
            if batch[0].seq > following:
                await self._skip_to(stream, batch[0].seq)
            await self._bus.streams.put_all(stream, batch)
            following = batch[-1].seq + 1

    async def _skip_to(self, stream: Stream, seq: int) -> None:
        """Makes this the stream's next sequence."""
        streams = self._bus.streams
        state = await streams.state(stream)
        if state["last_seq"] + 1 < seq and not state["messages"]:
            await streams.api(f"STREAM.PURGE.{stream.name}", {"seq": seq})
            return
        # Only an empty stream can leap. Any other has to store something under each number.
        subject = self._manifest.streams[stream.name].config["subjects"][0].replace(">", "GAP")
        for batch in _batches(Stored(gap, subject, b"") for gap in range(state["last_seq"] + 1, seq)):
            await streams.put_all(stream, batch)
            for filler in batch:
                await streams.remove(stream, filler.seq)

    async def _fill_mail(self) -> None:
        bus, mail = self._bus, self._bus.layout.mail
        # No number is given twice, since the id of what is set aside is made from it.
        end = self._manifest.streams[mail.name].last
        await self._skip_to(mail, end + 1)
        moves: dict[str, dict[int, int]] = {}
        for seq, subject, data in self._reader.messages(mail.name):
            mailbox = mail.key(subject)
            if seq > self._cursors.get(mailbox, Cursor()).done:
                id = posting_id(mailbox, await self._id_of(data))
                moves.setdefault(mailbox, {})[seq] = await bus.streams.append(subject, data, id=id)
        cursors = (
            (cursors_of(bus) + mailbox, encode(salvage.renumbered(cursor, end, moves.get(mailbox, {}))))
            for mailbox, cursor in self._cursors.items()
        )
        await self._fill_table(bus.layout.state, cursors)

    async def _id_of(self, data: bytes) -> str:
        with suppress(Unreadable):
            return (await self._bus.files.unpack(Envelope, data)).id
        return secrets.token_hex(16)

    async def _post_the_rest(self) -> None:
        """The chains were read after the mail. By its id, the server drops whatever the mail has already."""
        engine = Engine(self._bus)
        for chain, seq in sorted(self._unsettled.items(), key=lambda pair: pair[1]):
            with suppress(Unreadable):
                head, _ = await self._bus.chains.head(chain)
                if head and (seq or not head.chain.ended):
                    await engine.recover(chain)


def _batches(messages: Iterable[Stored]) -> Iterator[list[Stored]]:
    """Runs of messages with no gap in their sequences."""
    batch: list[Stored] = []
    size = 0
    for message in messages:
        is_full = len(batch) == _MESSAGES_AT_ONCE or size > _BYTES_AT_ONCE
        if batch and (is_full or message.seq != batch[-1].seq + 1):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += len(message.data)
    if batch:
        yield batch
