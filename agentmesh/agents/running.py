"""The mesh's side of a running turn."""

from __future__ import annotations

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal

import anyio
import attrs

from agentmesh.agents.agent import Agent
from agentmesh.bus.mail.handling import Claim
from agentmesh.calls.sources import Source, call_digest, calling_turn
from agentmesh.chains import audience
from agentmesh.chains.admission import clean
from agentmesh.chat import Approval, Progress
from agentmesh.envelope import Attachment, Envelope
from agentmesh.errors import AgentError, Reason, Refused, UsageError
from agentmesh.hosting.store import BusStore
from agentmesh.hosting.tools import SPECS
from agentmesh.redaction import redact
from agentmesh.routing.silence import spoken_so_far
from agentmesh.turn import Store, ToolSpec, TurnTools

_PROGRESS_INTERVAL = 0.1
_LONGEST_PROGRESS = 64_000
_LONGEST_QUESTION = 20_000
_EXPECTATIONS_KEPT = 64


class RunningTurn:
    def __init__(self, agent: Agent, message: Envelope, claim: Claim) -> None:
        self._agent = agent
        self._services = agent.services
        self.message = message
        self.claim = claim
        self.began = time.time()
        self.session_key = message.session
        #: Whether the chain no longer wants this turn.
        self.cancelled = False
        self.ended = False
        #: The agent's ``timeout``, once the turn runs.
        self.timer: anyio.CancelScope | None = None
        self.host_sessions: set[str] = set()
        #: The calls that the connector announced, each with when.
        self.expected: list[tuple[float, str]] = []
        self._waits: set[str] = set()
        self._unshown: str | None = None
        self._shown_at = 0.0
        self._showing: asyncio.Task[None] | None = None

    @property
    def memory(self) -> Store:
        return BusStore(self._services.bus, "session", self.session_key)

    @property
    def tools(self) -> TurnTools:
        return _Tools(self._agent, self)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Inside, the turn can be stopped or time out, and whatever it sends belongs to its chain."""
        restore = calling_turn.set((self._services.tokens, self.source))
        try:
            with self.claim.scope, anyio.move_on_after(self._agent.options.timeout) as self.timer:
                yield
        finally:
            calling_turn.reset(restore)
            self.ended = True
            if self._showing:
                self._showing.cancel()

    def cancel(self) -> None:
        self.cancelled = True
        self.claim.scope.cancel()

    def source(self) -> Source:
        """What outlives its turn calls unprompted, unless that turn was cancelled: then it can't call."""
        if self.ended and not any(scope and scope.cancel_called for scope in (self.claim.scope, self.timer)):
            return Source(agent=self.message.recipient)
        return Source(
            agent=self.message.recipient,
            turn=self.message,
            attempt=self.claim.attempt,
            exact=True,
            waiting=self._waiting,
            is_cut_off=lambda: self.claim.scope.cancel_called,
        )

    async def ask(self, agent: str, text: str, attachments: Sequence[Attachment]) -> str:
        result = await self._services.calls.ask(self.source(), agent, text, attachments)
        if result.reason is None:
            return result.text
        why = next(
            (notice.text for notice in result.notices if notice.reason == result.reason), result.reason
        )
        refused = result.status == "stopped" or result.reason == Reason.NOT_ALLOWED
        raise (Refused if refused else AgentError)(why, reason=result.reason)

    async def send(self, agent: str, text: str, attachments: Sequence[Attachment]) -> None:
        await self._services.calls.send(self.source(), agent, text, attachments)

    async def progress(self, text: str, kind: Literal["text", "tool"]) -> None:
        if not isinstance(text, str):
            raise UsageError(f"Progress must be text, not {type(text).__name__}.")
        if self.ended:
            return
        if kind == "tool":
            await self.show("tool", redact(text[:_LONGEST_PROGRESS]))
            return
        scheduled, self._unshown = self._unshown is not None, text
        pause = self._shown_at + _PROGRESS_INTERVAL - time.monotonic()
        if pause <= 0:
            await self._show_text()
        elif not scheduled:
            self._showing = asyncio.create_task(self._show_text(after=pause))

    async def approve(self, question: str) -> bool:
        policy, message = self._agent.options.approvals, self.message
        if policy != "ask" or not message.origin.person:
            return policy == "allow"
        if len(question) > _LONGEST_QUESTION:
            self._agent.context.log.warning("An approval was denied: its question is too long to show whole")
            return False
        approval = Approval(
            id=secrets.token_hex(8),
            agent=message.recipient,
            chain=message.chain,
            origin=message.origin,
            question=redact(clean(question)),
        )
        return await audience.request_approval(self._services.bus, approval)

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

    def note_wait(self, call: str, waiting: bool) -> None:
        """For a call from another process, which we can't hold back until a slot is free again."""
        if waiting:
            self._waits.add(call)
            self.claim.slot.give_up()
        else:
            self._waits.discard(call)
            if not self._waits:
                self.claim.slot.try_take()

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        call = secrets.token_hex(8)
        self.note_wait(call, True)
        try:
            yield
        finally:
            self.note_wait(call, False)
        if self._waits or self.claim.slot.try_take() or self.timer is None:
            return
        # The answer is here, so time spent behind other turns must not cost this one its work.
        left, self.timer.deadline = self.timer.deadline - anyio.current_time(), math.inf
        try:
            await self.claim.slot.take()
        finally:
            self.timer.deadline = min(self.timer.deadline, anyio.current_time() + left)

    async def _show_text(self, after: float = 0) -> None:
        if after:
            await anyio.sleep(after)
        text, self._unshown, self._shown_at = self._unshown, None, time.monotonic()
        if text and not self.ended and (visible := spoken_so_far(text[:_LONGEST_PROGRESS])):
            await self.show("text", visible)


@attrs.frozen
class _Tools:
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
        return await self._agent.services.tools.call(self._turn.source(), name, arguments)

    def bind(self, host_session: str) -> None:
        self._turn.host_sessions.add(host_session)

    def expect(self, name: str, arguments: Mapping[str, Any]) -> None:
        self._turn.expected.append((time.monotonic(), call_digest(name, arguments)))
        del self._turn.expected[:-_EXPECTATIONS_KEPT]
