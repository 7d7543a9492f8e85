"""The mesh's side of a running turn."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

import anyio
import attrs

from agentmesh.agents.agent import Agent
from agentmesh.agents.approvals import ask_approval
from agentmesh.agents.clock import Clock
from agentmesh.agents.exits import fail_turn
from agentmesh.agents.memory import PatientStore
from agentmesh.agents.meter import Meter
from agentmesh.agents.steering import Steering
from agentmesh.bus.mail.handling import Claim
from agentmesh.calls.asking import ask_user
from agentmesh.calls.sources import Source, call_digest, calling_turn
from agentmesh.chains import audience
from agentmesh.chains.admission import clean
from agentmesh.chains.outages import outlasting
from agentmesh.chat import Progress
from agentmesh.envelope import Attachment, Envelope
from agentmesh.errors import AgentError, MeshError, Reason, Refused, UsageError
from agentmesh.hosting.store import BusStore
from agentmesh.hosting.tools import SPECS
from agentmesh.redaction import redact
from agentmesh.routing.files import Files
from agentmesh.routing.limits import MOST_REFUSALS
from agentmesh.routing.text.silence import spoken_so_far
from agentmesh.tasks import Apart, Flag
from agentmesh.turn import Figures, Reply, ReplyText, Store, ToolSpec, TurnTools

_PROGRESS_INTERVAL = 0.1
_LONGEST_PROGRESS = 64_000
_EXPECTATIONS_KEPT = 64
# How long a turn's end waits for its connector to tidy up, before the origin is told.
_TIME_TO_SPEAK = 1.0


class RunningTurn:
    """What a ``Turn``'s methods reach, and what can stop it."""

    def __init__(self, agent: Agent, message: Envelope, claim: Claim) -> None:
        self._agent = agent
        self._services = agent.services
        self.card = agent.card
        self.message = message
        self.claim = claim
        self.began = time.time()
        self.session_key = message.session
        #: Whether the chain no longer wants this turn.
        self.cancelled = False
        self.ended = False
        self.clock = Clock(agent.options.timeout, agent.options.longest_idle)
        self.meter = Meter(agent, message)
        self.steering = Steering(agent, message, self.fail)
        #: The last message of its mailbox whose sender has been told that it waits.
        self.told_through = claim.seq
        #: The open questions for which nothing waited at the last look.
        self.unawaited: list[str] = []
        self.host_sessions: set[str] = set()
        #: The calls that the connector announced, each with when.
        self.expected: list[tuple[float, str]] = []
        #: The calls from other processes that it waits for.
        self.outside_waits: set[str] = set()
        self._own_waits = 0
        self._pauses = 0
        self._refusals = 0
        self._work: Apart[Reply] | None = None
        self._changed = Flag()
        self._verdict: MeshError | None = None
        self._draft = ""
        self._shown_at = 0.0
        self._showing: asyncio.Task[None] | None = None

    @property
    def memory(self) -> Store:
        return PatientStore(BusStore(self._services.bus, "session", self.session_key))

    @property
    def tools(self) -> TurnTools:
        return _Tools(self._agent, self)

    @property
    def draft(self) -> str:
        """What it has written so far."""
        return redact(clean(spoken_so_far(self._draft[:_LONGEST_PROGRESS])))

    @property
    def is_waiting(self) -> bool:
        return bool(self._own_waits or self.outside_waits)

    async def run(self, work: Callable[[], Awaitable[Reply]]) -> Reply | None:
        """The one scope of a turn: the work can be stopped or time out, and what it sends joins its chain.

        None if it was cancelled or cut off. Work that won't end when told to is left behind.
        """

        async def as_this_turn() -> Reply:
            calling_turn.set((self._services.tokens, self.source))
            fail_turn.set(self.fail)
            return await work()

        claim = self.claim
        claim.on_cut_off = self._changed.set
        self._work = apart = Apart(as_this_turn, claim.scope, on_end=self._changed.set)
        try:
            while not (apart.has_ended or self._verdict or claim.is_cut_off):
                if (left := self.clock.left) > 0:
                    await self._changed.wait(min(left, self._agent.options.timeout))
                else:
                    self.fail(AgentError(self.clock.complaint, reason=Reason.TURN_TIMEOUT))
            if self._verdict and not claim.is_cut_off:
                raise self._verdict
            # What was finished as the turn was cut off is kept, so that it isn't done again.
            return apart.result() if apart.has_ended and not claim.scope.cancelled_caught else None
        finally:
            self.ended = True
            self.steering.end()
            if self._showing:
                self._showing.cancel()
            if not apart.has_ended:
                await apart.cancel(_TIME_TO_SPEAK)

    async def let_go(self) -> None:
        """Keeps the session's next turn waiting while this one tidies up."""
        # The work refers back to this turn, and a cycle would leave both to the collector.
        work, self._work = self._work, None
        if work and not work.has_ended:
            await work.cancel(self._agent.connector.traits.time_to_stop)
            if not work.has_ended:
                self._agent.context.log.warning(
                    "A turn of %s ignores its cancellation", self.message.recipient
                )

    @property
    def will_rerun(self) -> bool:
        return self.claim.is_cut_off and not (self.cancelled or self._verdict)

    def cancel(self) -> None:
        self.cancelled = True
        self.claim.cut_off()

    def fail(self, error: MeshError) -> None:
        if not self.ended:
            self._verdict = self._verdict or error
            self._changed.set()

    def source(self) -> Source:
        """What outlives its turn calls unprompted, unless that turn was cancelled: then it can't call."""
        if self._verdict:
            raise Refused("This turn is over, so it can call nobody.", reason=Reason.CANCELLED)
        if self.ended and not self.claim.is_cut_off:
            return Source(agent=self.message.recipient)
        self.clock.note_work()
        return Source(
            agent=self.message.recipient,
            turn=self.message,
            attempt=self.claim.attempt,
            exact=True,
            waiting=self._waiting,
            is_cut_off=lambda: self.claim.is_cut_off,
            on_refusal=self._on_refusal,
        )

    async def ask(self, agent: str, text: str, attachments: Sequence[Attachment]) -> ReplyText:
        result, files = await self._services.calls.ask(self.source(), agent, text, attachments or ())
        if result.reason is None:
            return await self._reply_text(result.text, files)
        why = next(
            (notice.text for notice in result.notices if notice.reason == result.reason), result.reason
        )
        refused = result.status == "stopped" or result.reason == Reason.NOT_ALLOWED
        raise (Refused if refused else AgentError)(why, reason=result.reason)

    async def send(self, agent: str, text: str, attachments: Sequence[Attachment]) -> None:
        await self._services.calls.send(self.source(), agent, text, attachments or ())

    async def progress(self, text: str, kind: Literal["text", "tool"]) -> None:
        if not isinstance(text, str):
            raise UsageError(f"Progress must be text, not {type(text).__name__}.")
        self.clock.note_work()
        if self.ended or not text:
            return
        if kind == "tool":
            await self.show("tool", redact(text[:_LONGEST_PROGRESS]))
            return
        self._draft = text
        if self._showing is None:
            if (pause := self._shown_at + _PROGRESS_INTERVAL - time.monotonic()) > 0:
                self._showing = asyncio.create_task(self._show_draft(after=pause))
            else:
                await self._show_draft()

    async def approve(self, question: str, kind: str | None, timeout: float | None) -> bool:
        policy = self._agent.options.approvals
        if policy != "ask" or not self.message.origin.person:
            return policy == "allow"
        async with self._waiting():
            return await ask_approval(self._agent, self.message, self.memory, question, kind, timeout)

    async def ask_user(self, question: str, options: Sequence[str] | None) -> ReplyText | None:
        answer = await ask_user(self._services.engine, self.source(), question, options)
        return None if answer is None else await self._reply_text(answer.text, answer.files)

    async def spend(self, figures: Figures) -> None:
        self.clock.note_work()
        await self.meter.spend(figures)

    async def show(self, kind: Literal["typing", "text", "tool", "idle"], text: str = "") -> None:
        message = self.message
        progress = Progress(
            kind=kind,
            agent=message.recipient,
            turn=message.id,
            chain=message.chain,
            origin=message.origin,
            text=clean(text),
            delegated=any(caller.turn for caller in message.callers),
        )
        await audience.show(self._services.bus, progress)

    def note_refusal(self, reason: str) -> None:
        self._refusals += 1
        if self._refusals >= MOST_REFUSALS:
            self.fail(
                AgentError(
                    f"{MOST_REFUSALS} of its calls were refused, and it went on trying.", reason=reason
                )
            )

    def note_wait(self, call: str, waiting: bool) -> None:
        """For a call from another process, which we can't hold back until a slot is free again."""
        if waiting:
            self.outside_waits.add(call)
        else:
            self.outside_waits.discard(call)
        self._adjust()

    async def _reply_text(self, text: str, files: Files) -> ReplyText:
        answer = ReplyText(text)
        answer.attachments = await outlasting(partial(self._services.bus.files.load, files))
        return answer

    async def _on_refusal(self, reason: str) -> None:
        self.note_refusal(reason)
        # Some refusals need no I/O, and a loop over them would never let the turn be ended.
        await anyio.lowlevel.checkpoint()

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        """The clock stands until it has a slot again, or time behind other turns could cost its work."""
        self._pauses += 1
        self._own_waits += 1
        self._adjust()
        try:
            try:
                yield
            finally:
                self._own_waits -= 1
                self._adjust()
            if not self.is_waiting:
                await self.claim.slot.take()
        finally:
            self._pauses -= 1
            self._adjust()

    def _adjust(self) -> None:
        """A turn that waits uses no time, and holds no slot."""
        if self.is_waiting:
            self.claim.slot.give_up()
        else:
            self.claim.slot.try_take()
        if self._pauses or self.outside_waits:
            self.clock.stop()
        else:
            self.clock.resume()
        self._changed.set()

    async def _show_draft(self, after: float = 0) -> None:
        if after:
            await anyio.sleep(after)
        self._showing, self._shown_at = None, time.monotonic()
        if visible := spoken_so_far(self._draft[:_LONGEST_PROGRESS]):
            await self.show("text", visible)


@attrs.frozen
class _Tools:
    """``turn.tools``"""

    _agent: Agent
    _turn: RunningTurn

    @property
    def specs(self) -> Sequence[ToolSpec]:
        return SPECS

    @property
    def url(self) -> str | None:
        return self._agent.context.url and f"{self._agent.context.url}/mcp"

    @property
    def token(self) -> str:
        return self._agent.services.tokens.issue(self._turn.message.recipient, self._turn.message.session)

    async def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        try:
            source = self._turn.source()
        except Refused as error:
            return f"Refused: {error}"
        return await self._agent.services.tools.call(source, name, arguments)

    def bind(self, host_session: str) -> None:
        self._turn.host_sessions.add(host_session)

    def expect(self, name: str, arguments: Mapping[str, Any]) -> None:
        self._turn.clock.note_work()
        self._turn.expected.append((time.monotonic(), call_digest(name, arguments)))
        del self._turn.expected[:-_EXPECTATIONS_KEPT]
