"""One change to a chain in the making: grants turns within the limits, and writes to the origin."""

from __future__ import annotations

import attrs

from agentmesh.envelope import (
    MAX_FILES,
    Answer,
    Caller,
    Envelope,
    FileRef,
    Kind,
    Origin,
    Question,
    Remark,
    digest,
)
from agentmesh.errors import ALLOWANCES, LIMITS
from agentmesh.routing import limits, notices
from agentmesh.routing.chain import Chain, Entry, Held, OpenTurn, StandIn, Work
from agentmesh.routing.directory import AgentCard, Directory
from agentmesh.routing.files import Files, names_of
from agentmesh.routing.session_keys import session_key

MESH = "mesh"

_REMARKS_KEPT = 8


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
    """One change, made in place. The caller stores ``entry`` and only then publishes what is in it."""

    entry: Entry
    directory: Directory
    now: float
    #: The turn on whose behalf messages are being made.
    cause: str | None = None
    #: The revision of the chain's last entry.
    revision: int = 0
    #: The message whose turn this step is about, where the caller has it.
    known: Envelope | None = None
    dropped: list[Drop] = attrs.Factory(list)
    #: Mentions that handed nothing over, as pairs of the writer and the agent named.
    passed_over: list[tuple[str, str]] = attrs.Factory(list)
    #: False when the chain is as it was, and there is nothing to store.
    changed: bool = True
    #: Whether it adds a correction, which the open turns must hear of.
    corrects: bool = False

    @property
    def chain(self) -> Chain:
        return self.entry.chain

    def card(self, agent: str) -> AgentCard:
        # An agent can leave the roster while a chain still holds its name.
        return self.directory.card(agent) or AgentCard(name=agent)

    def hops_after(self, turn: OpenTurn) -> int:
        return limits.hops_after(turn.hops_left, self.card(turn.agent))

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

    def grant(
        self,
        message: Envelope,
        answers: tuple[Answer, ...] = (),
        work: Work | None = None,
        stand_in: StandIn | None = None,
    ) -> Answer | None:
        """Gives the message a turn; or refuses it at a limit, and returns that outcome."""
        chain, card = self.chain, self.card(message.recipient)
        if limit := limits.reached(chain, card, message.hops_left):
            why = notices.limit_reached(*limit, message.sender, message.recipient)
            if message.kind is not Kind.RESULT or stand_in:
                self.hold(message.id, limit[0], Held(answers=answers, work=work or Work(given=message.files)))
            # A refused result goes to the origin as a reply, so its notice need not hold it too.
            return self.refuse(message, limit[0], why, hold_text=not answers)
        limits.charge(chain, message.hops_left)
        session = session_of(card, chain.origin, self.directory)
        chain.open[message.id] = OpenTurn(
            agent=card.name,
            session=session,
            hops_left=message.hops_left,
            caller=message.callers[-1] if message.callers else None,
            answers=answers,
            work=work or Work(given=message.files),
            stand_in=stand_in,
        )
        context = self._brief(card, message) if message.kind is Kind.TASK else ()
        metered = bool(chain.budget or card.budget or card.daily) or chain.origin.via in self.directory.daily
        self.record(
            attrs.evolve(message, session=session, lender=chain.lender, context=context, metered=metered)
        )
        return None

    def hold(self, message: str, reason: str, held: Held) -> None:
        """Keeps the place at which a limit stopped the work, for a person who may want it to go on."""
        if reason in ALLOWANCES and self.chain.origin.person:
            self.chain.held[message] = held

    def record(self, message: Envelope) -> None:
        """Logs a message, and notes its files and where later briefings find its words."""
        chain = self.chain
        self.entry.messages.append(message)
        chain.files |= {file.name: file for file in message.files}
        if message.parent and message.text and not (chain.remarks and self._repeats(message)):
            remark = Remark(
                number=chain.remarks[-1].number + 1 if chain.remarks else 1,
                id=message.id,
                after=self.revision,
                speakers=tuple(message.sender.split(", ")),
                recipient=message.recipient,
                parent=message.parent if message.kind is Kind.TASK else None,
            )
            chain.remarks = [*chain.remarks, remark][-_REMARKS_KEPT:]

    def refuse(self, message: Envelope, reason: str, why: str, *, hold_text: bool = True) -> Answer:
        self.entry.messages.append(attrs.evolve(message, reason=reason))
        if reason in LIMITS:
            self.chain.stopped = self.chain.stopped or reason
        self.notify(reason, notices.holding(why, message.text) if hold_text else why)
        return Answer(agent=message.recipient, hops_left=message.hops_left, reason=reason, detail=why)

    def notify(self, reason: str, text: str, *, about: str = "") -> None:
        """The origin is told once for each reason, and once more for each thing that it is ``about``."""
        key = f"{reason}:{digest(about)[:8]}" if about else reason
        if key not in self.chain.noticed:
            self.chain.noticed.append(key)
            self.tell(reason, text)

    def tell(self, reason: str, text: str, question: Question | None = None) -> None:
        notice = attrs.evolve(self.message(Kind.NOTICE, MESH, "", text), reason=reason, question=question)
        self.entry.messages.append(self._in_chat_order(notice))

    def reply(self, answer: Answer, *, interim: bool = False) -> None:
        """``interim`` is for words that the origin has had already, if it watches."""
        chain, files = self.chain, answer.files
        chain.replied = True
        chain.unheard.clear()
        for start in range(0, len(files) or 1, MAX_FILES):
            text, lot = "" if start else answer.text, files[start : start + MAX_FILES]
            reply = self.message(Kind.REPLY, answer.agent, "", text, lot, hops_left=answer.hops_left)
            reply = attrs.evolve(reply, interim=True) if interim else reply
            self.entry.messages.append(reply if interim and chain.watched else self._in_chat_order(reply))

    def mirror(self, kind: Kind, sender: str, recipient: str, text: str, files: Files) -> None:
        if not self.chain.mirror:
            return
        if kind is Kind.RESULT and files:
            # They come with the reply, and the chat should get them once.
            text, files = f"{text}\n\n`{names_of(files)}`".lstrip(), ()
        self.show(kind, sender, recipient, text, files)

    def show(self, kind: Kind, sender: str, recipient: str, text: str, files: Files) -> None:
        self.entry.mirrored.append(self._in_chat_order(self.message(kind, sender, recipient, text, files)))

    def unseen(self, files: Files) -> Files:
        """Those that are new to the chain."""
        known = {file.sha256 for file in self.chain.files.values()}
        return tuple(file for file in files if file.sha256 not in known)

    def drop(self, id: str, reason: str) -> OpenTurn:
        turn = self.chain.open.pop(id)
        self.dropped.append(Drop(id, turn, reason))
        return turn

    def _brief(self, card: AgentCard, task: Envelope) -> tuple[Remark, ...]:
        """Only from agents that may call this one: ``may_call`` also keeps their words away from it."""
        chain = self.chain
        if card.briefing == "task" or not chain.remarks:
            return ()
        since = chain.briefed.get(card.name, 0)
        context = tuple(
            remark
            for remark in chain.remarks
            if remark.number > since
            and remark.parent != task.parent
            and card.name not in (remark.recipient, *remark.speakers)
            and all(self.card(speaker).may_reach(card.name) for speaker in remark.speakers)
        )
        if context:
            chain.briefed[card.name] = context[-1].number
        return context

    def _repeats(self, message: Envelope) -> bool:
        """Whether it is one more copy of a handover to several agents."""
        last = self.chain.remarks[-1].id
        return any(other.id == last and other.text is message.text for other in self.entry.messages[::-1])

    def _in_chat_order(self, message: Envelope) -> Envelope:
        if self.chain.origin.via is None:
            return message
        previous, self.chain.last_shown = self.chain.last_shown, message.id
        return attrs.evolve(message, after=previous)
