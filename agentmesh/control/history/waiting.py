"""Finds chains by their mail: every open one has some, and one with no log yet has nothing else."""

from __future__ import annotations

from contextlib import aclosing, suppress
from typing import NamedTuple

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.bulk import read_on
from agentmesh.bus.records.codec import Unreadable
from agentmesh.envelope import Envelope


class Letter(NamedTuple):
    """Where a message lies. Its text is left there, since a backlog can be large."""

    seq: int
    mailbox: str
    chain: str
    time: float
    #: Whether it was sent with no entry in its chain's log.
    is_unlogged: bool


async def letters(bus: Bus) -> list[Letter]:
    """Each chain's oldest message that may still wait for an agent, the newest first."""
    mail = bus.layout.mail
    floors = await bus.mailboxes.agents_floors(bus.roster.directory.agents)
    end, found = (await bus.streams.state(mail))["last_seq"], []
    for owner, after in floors.items():
        subject = mail.subject(f"{owner.key}.*")
        async with aclosing(read_on(bus.wire, bus.streams, mail, subject, after, end)) as waiting:
            async for seq, where, data in waiting:
                with suppress(Unreadable):
                    sent = await bus.files.unpack(Envelope, data)
                    is_unlogged = sent.max_turns is not None
                    found.append(Letter(seq, mail.key(where), sent.chain, sent.time, is_unlogged))
    oldest = {letter.chain: letter for letter in sorted(found, reverse=True)}
    return sorted(oldest.values(), reverse=True)


async def opened(bus: Bus, letter: Letter) -> Envelope | None:
    """None if it has been dealt with and removed."""
    stored = await bus.mailboxes.next(letter.mailbox, letter.seq - 1)
    return await bus.files.unpack(Envelope, stored.data) if stored and stored.seq == letter.seq else None
