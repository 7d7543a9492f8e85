"""One change to a chain in the making: grants turns within the limits, and writes to the origin."""

from __future__ import annotations

import attrs

from agentmesh.envelope import Answer, Caller, Envelope, FileRef, Kind, Origin
from agentmesh.errors import LIMITS, Reason
from agentmesh.routing import notices
from agentmesh.routing.chain import Chain, Entry, OpenTurn
from agentmesh.routing.directory import AgentCard, Directory
from agentmesh.routing.session_keys import session_key

MESH = "mesh"


def session_of(card: AgentCard, origin: Origin, directory: Directory) -> str:
    return session_key(card.name, directory.placed(origin), card.session, directory.identities)


@attrs.frozen
class Drop:
    """An open message that was closed with no outcome."""

    id: str
    turn: OpenTurn
    reason: str


@attrs.define
class Step:
    """Changes the chain in place. The caller stores ``entry`` and only then publishes what is in it."""

    entry: Entry
    directory: Directory
    now: float
    #: The turn on whose behalf messages are being made.
    cause: str | None = None
    dropped: list[Drop] = attrs.Factory(list)
    #: False when the chain is as it was, and there is nothing to store.
    changed: bool = True

    @property
    def chain(self) -> Chain:
        return self.entry.chain

    def card(self, agent: str) -> AgentCard:
        # An agent can leave the roster while a chain still holds its name.
        return self.directory.agents.get(agent) or AgentCard(name=agent)

    def hops_after(self, turn: OpenTurn) -> int:
        """What a turn's messages carry. Whatever the envelope claimed, the agent's own limit holds."""
        return min(turn.hops_left, self.card(turn.agent).max_hops) - 1

    def message(
        self,
        kind: Kind,
        sender: str,
        recipient: str,
        text: str,
        files: tuple[FileRef, ...] = (),
        *,
        hops_left: int = 0,
        caller: Caller | None = None,
        id: str | None = None,
    ) -> Envelope:
        chain = self.chain
        return Envelope(
            id=id or chain.next_id(),
            chain=chain.id,
            kind=kind,
            sender=sender,
            recipient=recipient,
            text=text,
            files=files,
            origin=chain.origin,
            time=self.now,
            parent=self.cause,
            hops_left=hops_left,
            callers=chain.stack(caller),
        )

    def grant(self, message: Envelope, answers: tuple[Answer, ...] = ()) -> Answer | None:
        """Gives the message a turn; or refuses it at a limit, and returns that outcome."""
        chain, card = self.chain, self.card(message.recipient)
        max_turns = min(chain.max_turns, card.max_turns)
        if message.hops_left < 1:
            limit, setting = Reason.MAX_HOPS, min(chain.max_hops, card.max_hops)
        elif chain.granted >= max_turns:
            limit, setting = Reason.MAX_TURNS, max_turns
        else:
            session = session_of(card, chain.origin, self.directory)
            chain.granted += 1
            chain.hops_left = min(chain.hops_left, message.hops_left - 1)
            chain.open[message.id] = OpenTurn(
                agent=card.name,
                session=session,
                hops_left=message.hops_left,
                caller=message.callers[-1] if message.callers else None,
                answers=answers,
            )
            self.entry.messages.append(attrs.evolve(message, session=session, lender=chain.lender))
            return None
        why = notices.limit_reached(limit, setting, message.sender, message.recipient)
        # A refused result goes to the origin as a reply, so its notice need not hold it too.
        return self.refuse(message, limit, why, hold_text=not answers)

    def refuse(self, message: Envelope, reason: str, why: str, *, hold_text: bool = True) -> Answer:
        self.entry.messages.append(attrs.evolve(message, reason=reason))
        if reason in LIMITS:
            self.blame(reason)
        self.notify(reason, notices.holding(why, message.text) if hold_text else why)
        return Answer(agent=message.recipient, hops_left=message.hops_left, reason=reason, detail=why)

    def blame(self, reason: str) -> None:
        """Records a cause for the chain's status. The first of each sort stands."""
        if reason in LIMITS:
            self.chain.stopped = self.chain.stopped or reason
        else:
            self.chain.failed = self.chain.failed or reason

    def notify(self, reason: str, text: str) -> None:
        if reason not in self.chain.noticed:
            self.chain.noticed.append(reason)
            notice = attrs.evolve(self.message(Kind.NOTICE, MESH, "", text), reason=reason)
            self.entry.messages.append(self._in_chat_order(notice))

    def reply(self, answer: Answer) -> None:
        self.chain.replied = True
        self.chain.unheard.clear()
        reply = self.message(
            Kind.REPLY, answer.agent, "", answer.text, answer.files, hops_left=answer.hops_left
        )
        self.entry.messages.append(self._in_chat_order(reply))

    def mirror(self, kind: Kind, sender: str, recipient: str, text: str, files: tuple[FileRef, ...]) -> None:
        if self.chain.mirror:
            self.entry.mirrored.append(
                self._in_chat_order(self.message(kind, sender, recipient, text, files))
            )

    def drop(self, id: str, reason: str) -> OpenTurn:
        turn = self.chain.open.pop(id)
        self.dropped.append(Drop(id, turn, reason))
        return turn

    def _in_chat_order(self, message: Envelope) -> Envelope:
        if self.chain.origin.via is None:
            return message
        previous, self.chain.last_shown = self.chain.last_shown, message.id
        return attrs.evolve(message, after=previous)
