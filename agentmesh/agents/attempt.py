"""One attempt at a turn: runs the connector, and commits how that ended."""

from __future__ import annotations

import time
from contextlib import nullcontext
from functools import partial

import anyio
import attrs
from anyio import to_thread

from agentmesh.agents.agent import Agent
from agentmesh.agents.briefing import brief
from agentmesh.agents.replies import tidy
from agentmesh.agents.running import RunningTurn
from agentmesh.agents.steering import Corrected
from agentmesh.bus.mail.handling import CutOff, Postponed
from agentmesh.bus.nats.streams import ApiError
from agentmesh.bus.nats.wire import NoAnswer
from agentmesh.calls.asking import wait_for_answers
from agentmesh.chains.admission import clean
from agentmesh.chains.engine import Head
from agentmesh.chains.outages import outlasting
from agentmesh.envelope import Kind
from agentmesh.errors import MeshError, Reason, Unavailable, describe, innermost
from agentmesh.hosting import courier
from agentmesh.hosting.handout import hand_out
from agentmesh.hosting.result_files import TaskFiles
from agentmesh.hosting.store import BusStore
from agentmesh.redaction import redact
from agentmesh.result import Report
from agentmesh.routing import corrections, fresh_starts, notices, questions, router
from agentmesh.routing.chain import OpenTurn
from agentmesh.routing.files import Files
from agentmesh.routing.fresh_starts import SessionState
from agentmesh.routing.step import Step
from agentmesh.tasks import is_cancellation
from agentmesh.turn import Reply


@attrs.frozen
class _Failure:
    """Why a turn failed."""

    reason: str
    cause: str


#: None if the turn was cancelled or cut off.
_Outcome = Reply | _Failure | None
_BUDGETS = (Reason.MAX_TOKENS, Reason.MAX_COST, Reason.DAILY_BUDGET)


class Attempt:
    """One run of a connector on one message, up to the storing of its outcome."""

    def __init__(self, agent: Agent, running: RunningTurn, head: Head) -> None:
        self._head = head
        self._agent = agent
        self._services = agent.services
        self._running = running
        self._message = message = running.message
        self._claim = claim = running.claim
        # The message's time, not the clock's, so that a rerun comes to the same session.
        self._session = fresh_starts.enter(
            claim.session, message, agent.options, message.time, reset=claim.reset
        )
        running.session_key = self._session.key_of(self._session.life)
        folder = agent.options.results_dir
        self._task_files = (
            TaskFiles((agent.context.base_dir / folder).absolute(), message) if folder else None
        )
        self._began: float | None = None
        self._left_out: dict[str, list[str]] = {}

    async def make(self) -> bool:
        """True if the turn must start again, for a correction."""
        session, message, chain = self._session, self._message, self._head[0] and self._head[0].chain
        if chain and fresh_starts.is_outdated(chain.open[message.id].work.life, session, self._agent.options):
            await self._services.engine.advance(message.chain, partial(router.pass_by, turn_id=message.id))
            await self._keep(session)
            return False
        outcome = await self._run()
        if outcome is None:
            await self._ended("cancelled" if self._running.cancelled else "cut_off")
            if not self._running.cancelled:
                raise CutOff if self._began else Postponed
        elif isinstance(outcome, _Failure):
            await self._ended("cancelled" if outcome.reason == Reason.STEERED else "failed", outcome.reason)
        else:
            await self._ended("answered" if outcome.text or outcome.attachments else "silent")
        is_over = not (isinstance(outcome, _Failure) and outcome.reason == Reason.STEERED)
        report = await self._conclude(self._task_files, outcome) if self._task_files and is_over else None
        if outcome is not None and await self._commit(outcome, report):
            return True
        await self._keep(fresh_starts.leave(session, message, time.time()))
        return False

    async def _keep(self, session: SessionState) -> None:
        claim = self._claim
        if claim.session and claim.session.life.number != session.life.number:
            await BusStore(self._services.bus, "session", session.key_of(claim.session.life)).clear()
        claim.session = session

    async def _run(self) -> _Outcome:
        running = self._running
        try:
            return await running.run(self._take_turn)
        except BaseException as raised:
            error = innermost(raised)
            if is_cancellation(error) or isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
            # An outage of NATS is not the agent's error.
            is_cut_off = self._claim.is_cut_off or isinstance(error, NoAnswer | ApiError)
            return None if is_cut_off else await self._failure(error)
        finally:
            if self._began and self._message.origin.via:
                await running.show("idle")

    async def _take_turn(self) -> Reply:
        agent, message, bus = self._agent, self._message, self._services.bus
        if self._head[0] and questions.hold_up(self._head[0].chain, message.id):
            asker = self._head[0].chain.open[message.id]
            await wait_for_answers(self._services.engine, self._running.source(), asker)
            self._head = await outlasting(partial(bus.chains.head, message.chain))
            if self._head[0] is None or message.id not in self._head[0].chain.open:
                self._running.cancel()
                await anyio.sleep_forever()
        agent.supervisor.require_running()
        workspace, takes = agent.workspace, agent.connector.traits.attachments
        handout = await hand_out(
            bus.files, message.files, takes=takes, workspace=workspace, occasion=message.id
        )
        # A result's files go on to whoever asked, whether this agent can read them or not.
        self._left_out = {} if message.kind is Kind.RESULT else handout.left_out
        notes = [await to_thread.run_sync(self._task_files.prepare)] if self._task_files else []
        turn = await brief(
            agent, self._running, self._head[0], handout, seen_line=self._session.line, notes=notes
        )
        async with courier.serving(bus, workspace, turn.agent, message.id) if workspace else nullcontext():
            await self._start()
            self._running.steering.begin(turn)
            return await tidy(await agent.connector.take_turn(turn), workspace)

    async def _start(self) -> None:
        if self._claim.is_cut_off:
            await anyio.lowlevel.checkpoint()
        self._began = time.monotonic()
        await self._services.events.about("turn_started", self._message, count=self._claim.attempt)
        if self._message.origin.via:
            await self._running.show("typing")

    async def _ended(self, status: str, reason: str | None = None) -> None:
        duration = time.monotonic() - self._began if self._began else 0.0
        fields = self._running.meter.for_event(is_rerun=status in ("cut_off", "postponed"))
        fields |= {"status": status, "reason": reason, "duration": duration}
        await self._services.events.about("turn_ended", self._message, with_text=False, **fields)

    async def _failure(self, error: BaseException) -> _Failure:
        """Raises ``Postponed`` if the agent was only unavailable."""
        message, cause = self._message, redact(clean(describe(error)))
        if isinstance(error, Unavailable):
            if self._began:
                await self._ended("postponed")
            is_down = error.retry_after is None
            # Where a replica may take it, the janitor tells the origin if all of them are down.
            if not (is_down and self._agent.is_shared()):
                delay = partial(router.delay, turn_id=message.id, cause=cause, is_down=is_down)
                await self._services.engine.advance(message.chain, delay, known=message)
            raise Postponed(delay=error.retry_after) from None
        # An error's text may quote the message.
        if self._services.bus.roster.log_text and not isinstance(error, Corrected):
            unexpected = not isinstance(error, MeshError)
            self._agent.context.log.warning("%s failed: %s", message.recipient, cause, exc_info=unexpected)
        return _Failure(str(error.reason) if isinstance(error, MeshError) else Reason.AGENT_ERROR, cause)

    async def _conclude(self, task_files: TaskFiles, outcome: _Outcome) -> Report | None:
        if isinstance(outcome, Reply):
            status, text, error = "completed", outcome.text, None
        elif outcome is None:
            status, text, error = "cancelled", "", notices.cancelled()
        else:
            status = "timeout" if outcome.reason == Reason.TURN_TIMEOUT else "failed"
            text, error = "", outcome.cause
        try:
            return await to_thread.run_sync(task_files.conclude, status, text, error)
        except OSError as problem:
            self._agent.context.log.error("A result file could not be written: %s", problem)
            return None

    async def _commit(self, outcome: Reply | _Failure, report: Report | None) -> bool:
        """Outlasts any outage, since giving up would run a finished turn again. True if it starts again."""
        message, engine = self._message, self._services.engine
        attachments = outcome.attachments if isinstance(outcome, Reply) else ()
        # Only the first try may go by the head from before the turn.
        heads = iter([self._head])
        in_doubt, files = False, None
        tries: list[Step] = []
        restarts = self._head[0].chain.open[message.id].restarts if self._head[0] else 0

        def apply(step: Step) -> None:
            nonlocal in_doubt
            # A later attempt has made calls, and ours were refused for that: the outcome is that one's.
            if (turn := step.chain.open.get(message.id)) and turn.attempt > self._claim.attempt:
                raise CutOff
            join = step.chain.joins.get(message.id)
            in_doubt = join is not None and not all(map(engine.has_published, join.tasks))
            # An earlier try of this very write may have been stored.
            if turn is None or turn.restarts > restarts:
                step.changed = False
                return
            if not any(caller.turn for caller in message.callers):
                step.entry.report = report
            tries.append(step)
            self._close(step, turn, outcome, files or ())

        async def store() -> bool:
            nonlocal files
            if attachments and files is None:
                files = await engine.bus.files.save(attachments, await engine.files_of(message))
            step = await engine.advance(message.chain, apply, known=message, head=next(heads, None))
            # Another process committed this turn, or sent its tasks, and may have died before publishing.
            if step and (in_doubt or not step.changed):
                await engine.recover(message.chain)
            if step and (step.changed or any([await engine.was_stored(tried) for tried in tries])):
                self._running.meter.note_added()
            return step is not None and message.id in step.chain.open

        return await outlasting(store)

    def _close(self, step: Step, turn: OpenTurn, outcome: Reply | _Failure, files: Files) -> None:
        """Ends the turn in its chain, unless a correction that it has not had starts it again."""
        message, running = self._message, self._running
        running.meter.add_to(step.chain)
        turn.work = attrs.evolve(turn.work, life=self._session.life.number)
        limit = None
        if step.chain.corrections:
            is_behind = len(corrections.due(step.chain, self._agent.card, message)) > running.steering.taken
            if is_behind and not (limit := corrections.restart(step, message.id)):
                return
        for cause, names in self._left_out.items():
            why = notices.left_out(message.recipient, ", ".join(names), cause)
            step.notify(Reason.FILE_LEFT_OUT, why, about=why)
        if isinstance(outcome, Reply):
            if limit:
                corrections.forgo(step, message.id, *limit)
            router.finish(step, message.id, outcome.text, files)
            return
        reason, why = limit or (outcome.reason, outcome.cause)
        if reason not in _BUDGETS and not limit:
            why = notices.failed(message.recipient, why)
        draft = running.draft if limit or reason in (Reason.TURN_TIMEOUT, *_BUDGETS) else ""
        router.fail(step, message.id, reason, why, ran=True, unfinished=draft)
