"""Applies the router's steps: store first, then publish, so that recovery only has to publish again."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.bus.nats.layout import token
from agentmesh.bus.newest import Newest
from agentmesh.bus.records.table import back_off
from agentmesh.bus.signals import TIME_FOR_OTHER_REPLICAS
from agentmesh.chains.admission import Admission
from agentmesh.chains.outages import outlasting
from agentmesh.chains.outbox import Outbox
from agentmesh.chains.reporter import Reporter
from agentmesh.chains.waits import Waits
from agentmesh.envelope import Envelope, FileRef, Kind
from agentmesh.errors import Reason
from agentmesh.routing import limits, notices, resumption, router
from agentmesh.routing.chain import Chain, Entry
from agentmesh.routing.directory import Directory
from agentmesh.routing.step import Step
from agentmesh.usage import Spent

Head = tuple[Entry | None, int]

# A node that is frozen must not hold up a stop.
_TIME_FOR_DRAFT = 1.0
_TASKS_REMEMBERED = 1024


@attrs.frozen
class Cancellation:
    """Tells every node that these turns are no longer wanted."""

    turns: tuple[str, ...]


@attrs.frozen
class Draft:
    """What a running turn has written and spent so far. With only the turn, it is the question for that."""

    turn: str
    text: str = ""
    spending: dict[str, Spent] = attrs.Factory(dict)


@attrs.frozen
class Steered:
    """Tells every node that this chain has a new correction."""

    chain: str


def draft_key(agent: str) -> str:
    return f"draft.{token(agent)}"


class Engine:
    """The one way to change a chain."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.events = Reporter(bus)
        self.admission = Admission(bus)
        self.waits = Waits(bus)
        self._outbox = Outbox(bus)
        self._published_tasks = Newest[str, None](_TASKS_REMEMBERED)

    @property
    def directory(self) -> Directory:
        return self.bus.roster.directory

    async def begin(self, step: Step) -> bool:
        """Stores a new chain. False if its id is taken."""
        step.chain.began = step.chain.updated = step.now
        await self._complete_limit_notices(step)
        if not await self.bus.chains.append(step.entry, 0):
            return False
        await self._publish(step, was_open=True)
        return True

    async def advance(
        self,
        chain: str,
        apply: Callable[[Step], object],
        *,
        known: Envelope | None = None,
        head: Head | None = None,
    ) -> Step | None:
        """Applies a change until it wins. None if there is no such chain.

        ``known`` is a message of the chain, which may be a first one that stands in for the record.
        ``head`` saves the first read, for a change that is right to try on an outdated state.
        """
        ours = head and await self.bus.chains.written_after(chain, head[1])
        head, conflicts = ours or head, 0
        while True:
            last, revision = head or await self.bus.chains.head(chain)
            head = None
            if last:
                entry = Entry(chain=last.chain, index=last.index + 1)
            elif known and known.max_turns is not None:
                entry = Entry(chain=self.implied_by(known), messages=[known])
            else:
                return None
            step = Step(entry, self.directory, time.time(), revision=revision, known=known)
            was_open, already_sent = not entry.chain.ended, len(entry.messages)
            apply(step)
            if not step.changed:
                # Only a write proves what we remembered, so "no change" needs the read.
                return await self.advance(chain, apply, known=known) if ours else step
            await self._account_for_cancelled_turns(step)
            await self._complete_limit_notices(step)
            await self._warn_mailboxes(step)
            entry.chain.updated = step.now
            if await self.bus.chains.append(entry, revision):
                del entry.messages[:already_sent]
                await self._publish(step, was_open=was_open)
                return step
            conflicts += 1
            await back_off(conflicts)

    def implied_by(self, request: Envelope) -> Chain:
        chain = Chain.implied_by(request)
        # A client that knows of a budget writes a record. One of an older release may not know.
        if card := self.directory.card(request.recipient):
            chain.budget = card.budget
        return chain

    async def said_in(self, chain: str) -> list[Envelope]:
        return [message async for entry, _ in self.bus.chains.entries(chain) for message in entry.messages]

    async def advance_surely(
        self, chain: str, apply: Callable[[Step], object], *, known: Envelope | None = None
    ) -> Step | None:
        """For a caller that may be cancelled, and that no redelivery would recover after."""
        return await self.bus.to_the_end(partial(self.advance, chain, apply, known=known))

    async def advance_once(
        self, chain: str, apply: Callable[[Step], object], *, known: Envelope
    ) -> Step | None:
        """Outlasts any outage, with a change that would count twice if it were applied twice."""
        tried: Step | None = None

        def noted(step: Step) -> None:
            nonlocal tried
            apply(step)
            tried = step

        async def try_it() -> Step | None:
            if tried and await self.was_stored(tried):
                await self.recover(chain)
                return tried
            return await self.advance_surely(chain, noted, known=known)

        return await outlasting(try_it)

    async def refuse(self, message: Envelope, reason: Reason, why: str) -> Step | None:
        """Fails the turn of a message that will not be run."""
        fail = partial(
            router.fail, turn_id=message.id, reason=reason, why=why, ran=False, holding=message.text
        )
        return await self.advance(message.chain, fail, known=message)

    async def lend(self, lender: str, borrower: str) -> bool:
        """Charges a turn of another chain to the lender's budget. False if there is none left."""
        step = await self.advance(lender, partial(router.lend, borrower=borrower))
        return step is None or borrower in step.chain.lent

    async def files_of(self, turn: Envelope, *, only_given: bool = False) -> tuple[FileRef, ...]:
        """The files of a turn's chain, or those that the turn was given. The latest of each name is last."""
        entry, _ = await self.bus.chains.head(turn.chain)
        latest = tuple(entry.chain.files.values()) if entry else ()
        if entry and only_given:
            latest = entry.chain.open[turn.id].work.given if turn.id in entry.chain.open else ()
        return (*(file for file in turn.files if file not in latest), *latest)

    async def recover(self, chain: str, *, besides: str = "") -> None:
        """Publishes again whatever a process may have stored and then not sent. Receivers drop repeats.

        ``besides`` is the id of a message that is known to be in its mailbox.
        """
        entries = [entry async for entry, _ in self.bus.chains.entries(chain)]
        for entry in entries:
            await self._outbox.post(entry)
            for message in entry.messages:
                if message.starts_turn and message.id in entries[-1].chain.open and message.id != besides:
                    await self._dispatch(message)

    def has_published(self, task: str) -> bool:
        """Whether this process has published all of the step that sent it. False if that is long ago."""
        return task in self._published_tasks

    async def was_stored(self, step: Step) -> bool:
        """For a step whose write had no clear outcome."""
        async for entry, _ in self.bus.chains.entries(step.chain.id, step.revision):
            return entry.chain.updated == step.now
        return False

    async def _account_for_cancelled_turns(self, step: Step) -> None:
        for drop in step.dropped:
            if drop.reason in (Reason.CANCELLED, Reason.ABANDONED):
                started = await self.bus.mailboxes.started(agent_mailbox(drop.turn.agent, drop.turn.session))
                if started and started[0].id == drop.id:
                    step.chain.ran += 1
                    draft = await self._draft(drop.turn.agent, drop.id)
                    for attempt, total in draft.spending.items():
                        limits.spend(step.chain, attempt, total)
                    if drop.reason == Reason.CANCELLED:
                        router.add_unfinished(step, drop.turn.agent, draft.text)

    async def _complete_limit_notices(self, step: Step) -> None:
        if places := resumption.limit_notices(step):
            resumption.complete_notice(step, places[0], await self.said_in(step.chain.id))

    async def _warn_mailboxes(self, step: Step) -> None:
        """Before the step is stored: a needless warning costs a read, and a lost one is lost for good."""
        corrected = step.chain.open.values() if step.corrects else ()
        for turn in (*(drop.turn for drop in step.dropped), *corrected):
            # A first message may be run without a look at its chain, unless its mailbox warns of a change.
            if not turn.caller and not turn.answers:
                await self.bus.mailboxes.note_stop(agent_mailbox(turn.agent, turn.session))

    async def _draft(self, agent: str, turn: str) -> Draft:
        drafts = await self.bus.signals.survey(
            draft_key(agent),
            Draft(turn),
            Draft,
            timeout=_TIME_FOR_DRAFT,
            linger=TIME_FOR_OTHER_REPLICAS,
            enough=lambda draft: draft.turn == turn,
        )
        return next((draft for draft in drafts if draft.turn == turn), Draft(turn))

    async def _publish(self, step: Step, *, was_open: bool) -> None:
        entry, chain = step.entry, step.chain
        if step.dropped:
            await self.bus.signals.send("cancel", Cancellation(tuple(drop.id for drop in step.dropped)))
        if step.corrects:
            await self.bus.signals.send("steered", Steered(chain.id))
        for message in entry.messages:
            refused = message.reason and message.kind is not Kind.NOTICE
            await self.events.about("dropped" if refused else "message", message)
        for drop in step.dropped:
            turn = drop.turn
            parent = step.known.parent if step.known and step.known.id == drop.id else None
            await self.events.dropped(
                drop.reason,
                chain=chain.id,
                id=drop.id,
                parent=parent,
                recipient=turn.agent,
                session=turn.session,
            )
        for sender, agent in step.passed_over:
            await self.events.dropped(
                Reason.NOT_HANDED_OVER, chain=chain.id, parent=step.cause, sender=sender, recipient=agent
            )
        if was_open and chain.ended:
            await self.events.report(
                {
                    "type": "chain_ended",
                    "time": step.now,
                    "chain": chain.id,
                    "status": chain.status,
                    "reason": chain.reason,
                    "duration": max(0.0, step.now - chain.began),
                    "count": chain.ran,
                }
            )
        await self._outbox.post_in_order(entry, step.revision)
        for message in entry.messages:
            if message.starts_turn:
                await self._dispatch(message)
        for message in entry.messages:
            if message.kind is Kind.TASK:
                self._published_tasks.keep(message.id, None)

    async def _dispatch(self, message: Envelope) -> None:
        if (blocker := message.blocker) and not await self.waits.add(message, blocker):
            why = notices.deadlock(message.sender, message.recipient)
            refuse = partial(router.fail, turn_id=message.id, reason=Reason.DEADLOCK, why=why, ran=False)
            await self.advance(message.chain, partial(refuse, holding=message.text))
        else:
            await self.bus.mailboxes.post(agent_mailbox(message.recipient, message.session), message)
