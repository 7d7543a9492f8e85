"""Gives one agent's messages their turns, and commits how each ended."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import attrs
from anyio import to_thread
from anyio.abc import TaskGroup, TaskStatus

from agentmesh.bus.claim import Claim, CutOff, Postponed
from agentmesh.bus.codec import Unreadable
from agentmesh.bus.mailboxes import Owner, agent_mailbox
from agentmesh.connector import AgentConnector
from agentmesh.envelope import Envelope, Kind
from agentmesh.errors import BusError, MeshError, Reason, Unavailable, describe, innermost
from agentmesh.redaction import redact
from agentmesh.result import Report
from agentmesh.routing import lives, notices, router
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.prompt import build_prompt
from agentmesh.routing.step import Step
from agentmesh.runtime.admission import clean, too_long
from agentmesh.runtime.briefing import Briefing
from agentmesh.runtime.client import calling_turn
from agentmesh.runtime.context import ConnectorContext
from agentmesh.runtime.conversations import Conversations
from agentmesh.runtime.engine import Head
from agentmesh.runtime.reports import TaskFiles
from agentmesh.runtime.running import RunningTurn
from agentmesh.runtime.services import Services
from agentmesh.runtime.store import BusStore
from agentmesh.runtime.supervisor import Supervisor
from agentmesh.tasks import background
from agentmesh.turn import Reply, Turn
from agentmesh.values import duration_text

MOST_ATTEMPTS = 3


@attrs.frozen
class _Failure:
    reason: str
    cause: str


class AgentRunner:
    def __init__(
        self,
        services: Services,
        card: AgentCard,
        connector: AgentConnector,
        context: ConnectorContext,
        is_shared: Callable[[], bool],
    ) -> None:
        self.services = services
        self.card = card
        self.connector = connector
        self.context = context
        self.options = context.options
        self.owner = Owner("agent", card.name)
        self.turns: dict[str, RunningTurn] = {}
        self.supervisor = Supervisor(connector, context, services.events)
        concurrency = self.options.concurrency or connector.traits.concurrency
        self.reader = services.bus.reader(self.owner, self._handle, concurrency, is_shared)
        self._engine = services.engine
        self._briefing = Briefing(services.bus, connector.traits, context)
        self._conversations = Conversations(services.bus)
        self._tasks: TaskGroup | None = None

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self.supervisor.on_up, self.supervisor.on_crash = self.reader.wake, self.reader.interrupt
        async with background() as self._tasks:
            self._tasks.start_soon(self.supervisor.run, anyio.sleep_forever)
            await self.supervisor.tried.wait()
            await self.reader.run(task_status=task_status)

    def later(self, pause: float, action: Callable[[], Awaitable[None]]) -> None:
        async def delayed() -> None:
            await anyio.sleep(pause)
            await action()

        if self._tasks:
            self._tasks.start_soon(delayed)

    async def _handle(self, claim: Claim) -> None:
        message = None
        try:
            message = self._checked(await self.services.bus.files.unpack(Envelope, claim.data), claim)
            # Listed before the chain is read, so that a stop is seen one way or the other.
            running = self.turns[message.id] = RunningTurn(self, message, claim)
            try:
                await self._serve(running)
            finally:
                running.ended = True
                self.turns.pop(message.id, None)
        except Unreadable as error:
            kept = message if error.reason == Reason.EXPIRED else None
            await self.services.failed.set_aside(self.owner, claim, kept, error.reason, str(error))
        else:
            if message.blocker:
                await self._engine.waits.remove(message)

    def _checked(self, message: Envelope, claim: Claim) -> Envelope:
        if (
            message.recipient != self.card.name
            or agent_mailbox(self.card.name, message.session) != claim.mailbox
        ):
            raise Unreadable("The message is not addressed to the mailbox that it is in.")
        if message.kind not in (Kind.REQUEST, Kind.TASK, Kind.RESULT):
            raise Unreadable(f"A {message.kind} starts no turn.")
        if message.kind is not Kind.RESULT and too_long(message.text):
            raise Unreadable("The text is longer than the mesh allows.", reason=Reason.TOO_LARGE)
        if message.hops_left > self.card.max_hops:
            return attrs.evolve(message, hops_left=self.card.max_hops)
        return message

    async def _serve(self, running: RunningTurn) -> None:
        message, claim = running.message, running.claim
        head = await self.services.bus.chains.head(message.chain)
        if head[0] is None and message.max_turns is None:
            raise Unreadable(
                "Its chain's record is gone: it is older than `retention`.", reason=Reason.EXPIRED
            )
        chain = head[0].chain if head[0] else Chain.implied_by(message)
        if claim.attempt > 1:
            await self._engine.recover(message.chain)
        if message.id not in chain.open:
            if claim.attempt == 1 and chain.stopped != Reason.CANCELLED:
                await self.services.events.about("dropped", message, reason=Reason.DUPLICATE)
        elif not await self._refused(message, claim):
            await self._take_turn(running, head)

    async def _refused(self, message: Envelope, claim: Claim) -> bool:
        name, retention = self.card.name, self.context.config.mesh.retention
        if claim.attempt > MOST_ATTEMPTS:
            reason, why = Reason.CUT_OFF, notices.cut_off(name, MOST_ATTEMPTS)
        elif message.time and time.time() - message.time > retention:
            reason, why = Reason.EXPIRED, notices.expired(name, duration_text(retention))
        elif message.hops_left < 1:
            reason = Reason.MAX_HOPS
            why = notices.limit_reached(reason, self.card.max_hops, message.sender, name)
        elif message.lender and not await self._engine.lend(message.lender, message.id):
            reason = Reason.MAX_TURNS
            why = notices.limit_reached(reason, self.card.max_turns, message.sender, name)
        else:
            return False
        if reason in (Reason.CUT_OFF, Reason.EXPIRED):
            await self.services.failed.keep(self.owner, claim.mailbox, claim.seq, message, reason, why)
        refuse = partial(
            router.fail, turn_id=message.id, reason=reason, why=why, ran=False, holding=message.text
        )
        await self._engine.advance(message.chain, refuse, known=message)
        return True

    async def _take_turn(self, running: RunningTurn, head: Head) -> None:
        message, claim, events = running.message, running.claim, self.services.events
        session = lives.enter(claim.session, message, self.options, message.time, reset=claim.reset)
        running.session_key = session.key_of(session.life)
        folder = self.options.results_dir
        task_files = TaskFiles((self.context.base_dir / folder).absolute(), message) if folder else None
        began = time.monotonic()
        outcome = await self._run(running, session.line, task_files)

        if outcome is None:
            status = "cancelled" if running.cancelled else "cut_off"
        elif isinstance(outcome, _Failure):
            status = "failed"
        else:
            status = "answered" if outcome.text or outcome.attachments else "silent"
        reason = outcome.reason if isinstance(outcome, _Failure) else None
        duration = time.monotonic() - began
        await events.about(
            "turn_ended", message, with_text=False, status=status, reason=reason, duration=duration
        )
        if status == "cut_off":
            raise CutOff
        report = await self._conclude(task_files, outcome) if task_files else None
        if outcome is not None:
            await self._commit(message, outcome, report, head)
        if claim.session and claim.session.life.number != session.life.number:
            await BusStore(self.services.bus, "session", claim.session.key_of(claim.session.life)).clear()
        claim.session = lives.leave(session, message, time.time())

    async def _run(
        self, running: RunningTurn, line: int, task_files: TaskFiles | None
    ) -> Reply | _Failure | None:
        """None if the turn was cancelled or cut off."""
        message, claim, events = running.message, running.claim, self.services.events
        started = False
        restore = calling_turn.set((self.services, running.source))
        try:
            with claim.scope:
                with anyio.move_on_after(self.options.timeout):
                    self.supervisor.require_running()
                    turn = await self._brief(running, line, task_files)
                    started = True
                    await events.about("turn_started", message, count=claim.attempt)
                    if message.origin.via:
                        await running.show("typing")
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    return await self._briefing.tidy(await self.connector.take_turn(turn))
                cause = f"no answer within its timeout of {duration_text(self.options.timeout)}."
                return _Failure(Reason.TURN_TIMEOUT, cause)
            return None
        except (Exception, SystemExit, BaseExceptionGroup) as raised:
            error = innermost(raised)
            if isinstance(error, anyio.get_cancelled_exc_class()):
                raise
            if claim.scope.cancel_called or (
                isinstance(error, BusError) and not isinstance(error, Unreadable)
            ):
                return None
            cause = redact(clean(describe(error)))
            if isinstance(error, Unavailable):
                if started:
                    await events.about("turn_ended", message, with_text=False, status="postponed")
                if not self.reader.is_shared():
                    await self._engine.advance(
                        message.chain, partial(router.delay, turn_id=message.id, cause=cause), known=message
                    )
                raise Postponed from None
            # An error's text may quote the message.
            if self.services.bus.roster.log_text:
                self.context.log.warning(
                    "%s failed: %s", self.card.name, cause, exc_info=not isinstance(error, MeshError)
                )
            return _Failure(error.reason if isinstance(error, MeshError) else Reason.AGENT_ERROR, cause)
        finally:
            calling_turn.reset(restore)
            running.ended = True
            if started and message.origin.via:
                await running.show("idle")

    async def _brief(self, running: RunningTurn, line: int, task_files: TaskFiles | None) -> Turn:
        message, name = running.message, self.card.name
        attachments, notes = await self._briefing.files(message) if message.files else ((), [])
        notes += self._briefing.standing_notes()
        if task_files:
            notes.append(await to_thread.run_sync(task_files.prepare))
        context = []
        if message.line is not None:
            context = await self._conversations.context(message.origin, name, after=line, before=message.line)
        hops_left = message.hops_left - 1
        return Turn(
            id=message.id,
            attempt=running.claim.attempt,
            agent=name,
            kind=message.kind,
            sender=message.sender,
            text=message.text,
            prompt=build_prompt(
                message, self.card, self._engine.directory, hops_left=hops_left, context=context, notes=notes
            ),
            attachments=attachments,
            origin=message.origin,
            session_key=running.session_key,
            chain=message.chain,
            hops_left=hops_left,
            timeout=self.options.timeout,
            host=running,
        )

    async def _conclude(self, task_files: TaskFiles, outcome: Reply | _Failure | None) -> Report | None:
        if isinstance(outcome, Reply):
            status, text, error = "completed", outcome.text, None
        elif outcome is None:
            status, text, error = "cancelled", "", notices.cancelled()
        else:
            status, text, error = (
                "timeout" if outcome.reason == Reason.TURN_TIMEOUT else "failed",
                "",
                outcome.cause,
            )
        try:
            return await to_thread.run_sync(task_files.conclude, status, text, error)
        except OSError as problem:
            self.context.log.error("%s's result file could not be written: %s", self.card.name, problem)
            return None

    async def _commit(
        self, message: Envelope, outcome: Reply | _Failure, report: Report | None, head: Head | None
    ) -> None:
        """Outlasts any outage, since giving up would run a finished turn again."""
        had_sent = False

        def apply(step: Step) -> None:
            nonlocal had_sent
            had_sent = message.id in step.chain.joins
            if not any(caller.turn for caller in message.callers):
                step.entry.report = report
            if isinstance(outcome, Reply):
                router.finish(step, message.id, outcome.text, files)
            else:
                router.fail(
                    step, message.id, outcome.reason, notices.failed(self.card.name, outcome.cause), ran=True
                )

        while True:
            try:
                files = (
                    await self.services.bus.files.save(outcome.attachments)
                    if isinstance(outcome, Reply)
                    else ()
                )
                step = await self._engine.advance(message.chain, apply, known=message, head=head)
                # Another process committed this turn, or sent its tasks, and may have died before publishing.
                if step and (had_sent or not step.changed):
                    await self._engine.recover(message.chain)
                return
            except Unreadable:
                raise
            except BusError as error:
                self.context.log.warning("%s's outcome is not stored yet. %s", self.card.name, error)
                head = None
                await anyio.sleep(1)
