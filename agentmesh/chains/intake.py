"""Begins chains."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence

import attrs

from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.chains.admission import check_origin, check_size
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Attachment, Envelope, FileRef, Kind, Origin, digest
from agentmesh.errors import Reason, Refused, UnknownAgent
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.step import Step, session_of


@attrs.frozen
class Allowance:
    """What a chain inherits in place of fresh limits."""

    hops: int
    turns: int | None = None
    #: The chain whose budget it also draws on.
    lender: str | None = None


def chain_id(origin: Origin, id: str, *more: str) -> str:
    """The same id twice from one origin is one chain."""
    return digest("chain", origin.conversation, origin.peer, id, *more)


class Intake:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._bus = engine.bus

    async def find(self, agent: str) -> AgentCard:
        try:
            return self._engine.directory.find(agent)
        except UnknownAgent:
            # It may have joined a moment ago.
            await self._bus.roster.refresh()
            return self._engine.directory.find(agent)

    async def begin(
        self,
        id: str,
        origin: Origin,
        cards: Sequence[AgentCard],
        text: str,
        attachments: Sequence[Attachment],
        apply: Callable[[Step, tuple[FileRef, ...]], object],
        *,
        allowance: Allowance | None = None,
    ) -> None:
        """Stores a chain and its first messages. Its limits are the tightest of these agents'."""
        try:
            await self._admit(origin, cards, text, attachments)
        except Refused:
            # What was accepted before is not refused now.
            if (await self._bus.chains.head(id))[0] is None:
                raise
        files = await self._bus.files.save(attachments)
        max_hops, max_turns = min(card.max_hops for card in cards), min(card.max_turns for card in cards)
        allowance = allowance or Allowance(max_hops)
        channel = self._engine.directory.channels.get(origin.via or "")
        chain = Chain(
            id=id,
            origin=origin,
            salt=secrets.token_hex(12),
            max_hops=max_hops,
            max_turns=max_turns,
            hops_left=min(max_hops, allowance.hops),
            granted=0 if allowance.turns is None else max(0, max_turns - allowance.turns),
            lender=allowance.lender,
            mirror=channel is not None and channel.mirror and channel.channel == origin.channel,
        )

        async def store() -> None:
            if not await self._engine.begin(chain, lambda step: apply(step, files)):
                await self._engine.recover(id)
                await self._engine.events.dropped(Reason.DUPLICATE, chain=id, sender=origin.peer, text=text)

        await self._bus.to_the_end(store)

    async def begin_lightly(
        self, id: str, origin: Origin, card: AgentCard, text: str, attachments: Sequence[Attachment]
    ) -> None:
        """Stores only the request, for an id that is surely new. The first change writes the record."""
        session = session_of(card, origin, self._engine.directory)
        await self._admit(origin, [card], text, attachments, sessions=[session])
        request = Envelope(
            id=f"{id[:24]}-1",
            chain=id,
            kind=Kind.REQUEST,
            sender=origin.peer,
            recipient=card.name,
            text=text,
            files=await self._bus.files.save(attachments) if attachments else (),
            origin=origin,
            time=time.time(),
            session=session,
            hops_left=card.max_hops,
            max_turns=card.max_turns,
        )
        await self._engine.events.about("message", request)
        await self._bus.mailboxes.post(agent_mailbox(card.name, session), request)

    async def _admit(
        self,
        origin: Origin,
        cards: Sequence[AgentCard],
        text: str,
        attachments: Sequence[Attachment],
        sessions: Sequence[str] = (),
    ) -> None:
        try:
            check_origin(origin)
            check_size(text, attachments)
            sessions = sessions or [session_of(card, origin, self._engine.directory) for card in cards]
            await self._engine.admission.admit(
                [agent_mailbox(card.name, session) for card, session in zip(cards, sessions, strict=True)],
                len(text) + sum(len(file.data) for file in attachments),
            )
        except Refused as refusal:
            await self._engine.events.dropped(
                refusal.reason, sender=origin.peer[:80], recipient=cards[0].name, text=text
            )
            raise
