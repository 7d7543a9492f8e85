"""Begins chains."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from typing import Literal

import attrs

from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.chains.admission import check_origin, check_size
from agentmesh.chains.engine import Engine
from agentmesh.envelope import Attachment, Caller, Envelope, FileRef, Kind, Origin, digest
from agentmesh.errors import Reason, Refused, UnknownAgent, UsageError
from agentmesh.routing import resumption, router
from agentmesh.routing.chain import Chain, Entry
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import NO_CAPS, Allowance, Caps
from agentmesh.routing.step import Step, session_of


@attrs.frozen(kw_only=True)
class Opening:
    """The first words of a chain."""

    chain: str
    origin: Origin
    sender: str
    #: Who gets them; for a post, who says them. The chain's limits are the tightest of these agents'.
    agents: Sequence[AgentCard]
    text: str
    attachments: Sequence[Attachment] = ()
    stored: tuple[FileRef, ...] = ()
    #: The answer to a request is a reply, and that to a delegation gives the sender a turn.
    form: Literal["request", "delegation", "post"] = "request"
    #: For a request that an agent makes.
    caller: Caller | None = None
    #: Its place in its group's recent messages.
    line: int | None = None
    allowance: Allowance | None = None
    #: Whether the origin is shown what is said on the way. None means that it is if it is a chat.
    watched: bool | None = None
    #: Whether a client will answer questions.
    attended: bool = False
    caps: Caps = NO_CAPS
    #: When it was sent, if its channel says so.
    sent: float | None = None
    #: Whether several of our bots each bring it, so that a repeat is nothing to report.
    is_shared: bool = False


def chain_id(origin: Origin, id: str, *more: str) -> str:
    """The same id twice from one origin is one chain."""
    return digest("chain", origin.conversation, origin.peer, id, *more)


def successor(chain: str) -> str:
    """The id of the chain that goes on from this one."""
    return digest("after", chain)


class Intake:
    """Admits a chain's first message, and stores it."""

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

    async def caller(self, agent: str) -> AgentCard:
        """The agent that makes a call, which may have been removed since its turn began."""
        return self._engine.directory.card(agent) or await self.find(agent)

    async def begin(self, opening: Opening) -> bool:
        """Stores a chain and its first messages. False if it was there already."""
        id, origin, cards = opening.chain, opening.origin, opening.agents
        try:
            await self._admit(opening)
        except Refused:
            # What was accepted before is not refused now.
            if (await self._bus.chains.head(id))[0] is None:
                raise
        files = await self._bus.files.save(opening.attachments) + opening.stored
        max_hops, max_turns, budget = opening.caps.within(cards)
        allowance = opening.allowance or Allowance(max_hops)
        channel = self._engine.directory.channels.get(origin.via or "")
        chat = channel if channel and channel.channel == origin.channel else None
        chain = Chain(
            id=id,
            origin=origin,
            salt=secrets.token_hex(12),
            max_hops=max_hops,
            max_turns=max_turns,
            hops_left=min(max_hops, allowance.hops),
            granted=0 if allowance.turns is None else max(0, max_turns - allowance.turns),
            lender=allowance.lender,
            mirror=chat is not None and chat.mirror,
            watched=chat is not None if opening.watched is None else opening.watched,
            attended=origin.person and (chat is not None or opening.attended),
            budget=budget,
        )

        step = Step(Entry(chain=chain), self._engine.directory, time.time())
        sender, text, agents = opening.sender, opening.text, [card.name for card in cards]
        if opening.form == "request":
            router.request(
                step, sender, agents, text, files, caller=opening.caller, line=opening.line, sent=opening.sent
            )
        elif opening.form == "delegation":
            router.delegate(step, sender, agents, text, files)
        else:
            router.post(step, sender, text)

        async def store() -> bool:
            if await self._engine.begin(step):
                return True
            await self._engine.recover(id)
            if not opening.is_shared:
                await self._engine.events.dropped(Reason.DUPLICATE, chain=id, sender=origin.peer, text=text)
            return False

        return await self._bus.to_the_end(store)

    async def begin_lightly(self, opening: Opening) -> None:
        """Stores only a request, for an id that is surely new. The first change writes the record."""
        id, origin, (card,) = opening.chain, opening.origin, opening.agents
        if opening.attended or opening.caps is not NO_CAPS or card.budget or card.daily:
            await self.begin(opening)
            return
        session = session_of(card, origin, self._engine.directory)
        await self._admit(opening, sessions=[session])
        request = Envelope(
            id=f"{id[:24]}-1",
            chain=id,
            kind=Kind.REQUEST,
            sender=opening.sender,
            recipient=card.name,
            text=opening.text,
            files=await self._bus.files.save(opening.attachments) if opening.attachments else (),
            origin=origin,
            time=time.time(),
            session=session,
            hops_left=card.max_hops,
            max_turns=card.max_turns,
            watched=bool(opening.watched),
        )
        await self._engine.events.about("message", request)
        await self._bus.mailboxes.post(agent_mailbox(card.name, session), request)

    async def resume(self, chain: str, *, attended: bool = False) -> str:
        """Begins the chain that goes on from where a limit stopped this one. There is only ever one."""
        id, (entry, _) = successor(chain), await self._bus.chains.head(chain)
        if entry is None or not entry.chain.can_go_on:
            raise UsageError("No limit has stopped that work, so there is nothing to continue.")
        old = entry.chain
        if not old.ended:
            raise UsageError("A part of that work is still running. Continue once it has ended.")
        await self._engine.admission.admit([], 0)
        step = Step(Entry(chain=old.renewed(id, secrets.token_hex(12))), self._engine.directory, time.time())
        if old.origin.via is None:
            step.chain.attended = attended
        resumption.resume(step, old, await self._engine.said_in(chain))

        async def store() -> None:
            if not await self._engine.begin(step):
                await self._engine.recover(id)

        await self._bus.to_the_end(store)
        return id

    async def _admit(self, opening: Opening, sessions: Sequence[str] = ()) -> None:
        origin, cards, text, attachments = opening.origin, opening.agents, opening.text, opening.attachments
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
