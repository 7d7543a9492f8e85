"""Messages that the mesh gave up on, kept so that a person can look at them and try again."""

from __future__ import annotations

import base64
import secrets
import time
from contextlib import suppress
from typing import ClassVar

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.handling import Claim
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.nats.layout import token
from agentmesh.bus.records.codec import Unreadable
from agentmesh.chains.engine import Engine
from agentmesh.chains.intake import Intake, Opening
from agentmesh.envelope import Envelope, Kind, digest
from agentmesh.errors import UsageError
from agentmesh.redaction import get_logger, redact
from agentmesh.routing.chain import Chain
from agentmesh.routing.limits import NO_CAPS, Caps
from agentmesh.status import SetAside

log = get_logger("agentmesh")

_TABLE = "failed"


@attrs.frozen(kw_only=True)
class _Record:
    """A message that was set aside, with where it was and why."""

    FORMAT: ClassVar[int] = 3

    time: float
    reason: str
    detail: str
    owner: Owner
    mailbox: str
    message: Envelope | None = None
    #: The bytes, in base64, of a message that could not be used as it was.
    raw: str = ""
    #: The limits of its chain, whose record may be gone before a retry.
    caps: Caps = NO_CAPS

    @property
    def format(self) -> int:
        return self.FORMAT if self.caps.budget else 1


class Failed:
    """The messages that were set aside: ``client.failed``."""

    def __init__(self, engine: Engine, intake: Intake) -> None:
        self._engine = engine
        self._intake = intake
        self._records = engine.bus.expiring(_TABLE, _Record)

    async def list(self) -> list[SetAside]:
        return [_shown(id, record) async for id, record in self._records.items()]

    async def get(self, id: str) -> SetAside:
        return _shown(id, await self._find(id))

    async def discard(self, id: str) -> None:
        await self._find(id)
        await self._records.delete(id)

    async def retry(self, id: str) -> str | None:
        """Offers it again. One for an agent begins a chain with the same limits, whose id is returned."""
        record, bus = await self._find(id), self._engine.bus
        message, chain = record.message, None
        if message is None:
            await bus.mailboxes.post_bytes(
                record.mailbox, base64.b64decode(record.raw), id=secrets.token_hex(16)
            )
        elif record.owner.role == "channel":
            await bus.mailboxes.post_bytes(
                record.mailbox,
                await bus.files.pack(attrs.evolve(message, time=time.time(), retried=True)),
                id=secrets.token_hex(16),
            )
        else:
            card, chain = await self._intake.find(message.recipient), digest("retry", id)
            await self._intake.begin(
                Opening(
                    chain=chain,
                    origin=message.origin,
                    sender=message.sender,
                    agents=[card],
                    text=message.text,
                    attachments=await bus.files.load(message.files),
                    caps=record.caps,
                )
            )
        await self._records.delete(id)
        return chain

    async def set_aside(
        self, owner: Owner, claim: Claim, message: Envelope | None, reason: str, detail: str
    ) -> None:
        id = await self.keep(owner, claim.mailbox, claim.seq, message or claim.data, reason, detail)
        await self._engine.events.dropped(
            reason,
            chain=message.chain if message else "",
            id=message.id if message else id,
            recipient=owner.name,
        )

    async def keep(
        self, owner: Owner, mailbox: str, seq: int, message: Envelope | bytes, reason: str, detail: str
    ) -> str:
        """For a caller that leaves the event to the chain."""
        id = digest(mailbox, seq)[:12]
        record = _Record(time=time.time(), reason=reason, detail=redact(detail), owner=owner, mailbox=mailbox)
        if isinstance(message, bytes):
            record = attrs.evolve(record, raw=base64.b64encode(message).decode())
        else:
            caps = await self._caps_of(message.chain) if owner.role == "agent" else NO_CAPS
            record = attrs.evolve(record, message=message, caps=caps)
        await self._records.put(id, record)
        log.warning("A message for %s was set aside as %s (%s). %s", owner.name, id, reason, detail)
        return id

    async def _caps_of(self, chain: str) -> Caps:
        with suppress(Unreadable):
            if entry := (await self._engine.bus.chains.head(chain))[0]:
                return Caps(entry.chain.max_hops, entry.chain.max_turns, entry.chain.budget)
        return NO_CAPS

    async def _find(self, id: str) -> _Record:
        record = await self._records.get(token(id))
        if record is None:
            raise UsageError(f"Nothing is set aside as {id[:80]!r}. `agentmesh failed` lists what is.")
        return record


async def oldest(bus: Bus, count: int) -> list[SetAside]:
    """Without reading the rest."""
    found = []
    async for id, record in bus.expiring(_TABLE, _Record).items():
        found.append(_shown(id, record))
        if len(found) == count:
            break
    return found


def can_repeat(chain: Chain) -> bool:
    """A chain on another's allowance would escape it."""
    return chain.ended and chain.status == "failed" and chain.lender is None


def repetition(chain: str) -> str:
    """The id of the chain that tries this one again."""
    return digest("repeat", chain)


async def repeat(engine: Engine, intake: Intake, chain: str) -> str:
    """Begins a failed chain's request again, under the same limits. There is only ever one such chain."""
    bus, id = engine.bus, repetition(chain)
    entry, _ = await bus.chains.head(chain)
    said = await engine.said_in(chain)
    requests = [message for message in said if message.kind is Kind.REQUEST and message.parent is None]
    if not (entry and can_repeat(entry.chain) and requests):
        raise UsageError("Only a request whose chain has failed can be tried again.")
    old, first = entry.chain, requests[0]
    if (await bus.chains.head(id))[0]:
        await engine.recover(id)
        return id
    # The others are fallbacks, which get their turn again if it comes to that.
    names = dict.fromkeys(message.recipient for message in requests if message.time == first.time)
    await intake.begin(
        Opening(
            chain=id,
            origin=old.origin,
            sender=first.sender,
            agents=[await intake.find(name) for name in names],
            text=first.text,
            attachments=await bus.files.load(first.files),
            watched=old.watched,
            attended=old.attended,
            caps=Caps(first.hops_left, old.max_turns, old.budget),
        )
    )
    # Offering what this chain had set aside would now do its work twice.
    records = bus.expiring(_TABLE, _Record)
    async for key, record in records.items():
        if record.owner.role == "agent" and record.message and record.message.chain == chain:
            await records.delete(key)
    return id


def _shown(id: str, record: _Record) -> SetAside:
    shown = SetAside(
        id=id, time=record.time, reason=record.reason, detail=record.detail, recipient=record.owner.name
    )
    if message := record.message:
        return attrs.evolve(
            shown, chain=message.chain, kind=message.kind.value, sender=message.sender, text=message.text
        )
    return attrs.evolve(shown, text=base64.b64decode(record.raw)[:2000].decode(errors="replace"))
