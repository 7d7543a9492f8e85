"""The protocol's calls, made on one child process. Whatever goes wrong becomes an ``AgentError``."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
import anyio
from acp import schema
from pydantic import ValidationError

from agentmesh.builtin.acp.content import Block, Server
from agentmesh.builtin.acp.dialect import Answer, Dialect
from agentmesh.builtin.acp.exchange import Exchange
from agentmesh.builtin.acp.pipe import Pipe
from agentmesh.connector import AgentError, Turn, redact
from agentmesh.process import Child, Finished
from agentmesh.values import duration_text

T = TypeVar("T")

_AUTH_REQUIRED = -32000
_EXIT_WAIT = 2.0
_MAX_QUOTE = 400


class Rejected(AgentError):
    """An error with which the program answered a call."""


class _Listener:
    """The calls that the agent makes on us. We offer it no files and no terminal."""

    def __init__(self) -> None:
        #: Only while our prompt is in flight, so that replayed history is never taken for an answer.
        self.exchanges: dict[str, Exchange] = {}
        #: The sessions whose history was seen to end with the user's words.
        self.unanswered: set[str] = set()
        self.loading: set[str] = set()

    async def session_update(self, session_id: str, update: object, **meta: Any) -> None:
        if exchange := self.exchanges.get(session_id):
            exchange.take(update)
        elif session_id in self.loading and isinstance(update, schema.UserMessageChunk):
            self.unanswered.add(session_id)
        else:
            self.unanswered.discard(session_id)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **meta: Any,
    ) -> schema.RequestPermissionResponse:
        exchange = self.exchanges.get(session_id)
        if exchange and (option := await exchange.permit(tool_call, options)) is not None:
            chosen = schema.AllowedOutcome(outcome="selected", option_id=option)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class Client:
    """Our side of ACP with one child process."""

    def __init__(
        self, child: Child, program: str, dialect: Dialect, *, start_timeout: float, cancel_timeout: float
    ) -> None:
        self.can_load = self.takes_images = self.takes_http = False
        self._child = child
        self._program = program
        self._dialect = dialect
        self._start_timeout = start_timeout
        self._cancel_timeout = cancel_timeout
        self._pipe = Pipe(child)
        self._listener = _Listener()
        self._agent = acp.connect_to_agent(cast(acp.Client, self._listener), self._pipe)
        self._asked_at = -math.inf
        self._prompted: set[str] = set()
        self._stuck = False
        self._ending = f"{program} was shut down."
        self._closed = anyio.Event()

    @property
    def healthy(self) -> bool:
        return not (self._stuck or self._pipe.ended.is_set() or self._child.returncode is not None)

    async def watch(self) -> str:
        """Waits until the program is of no more use, and says why."""
        # Its own children may keep the pipe open after it has gone.
        while self._child.returncode is None and not self._pipe.ended.is_set():
            with anyio.move_on_after(1):
                await self._pipe.ended.wait()
        how = self._pipe.offence or "closed its input or output"
        if not self._pipe.offence:
            with anyio.move_on_after(_EXIT_WAIT):
                how = Finished(await self._child.wait(), "", "").ending
        self._ending = self._explained(how)
        return how

    async def close(self) -> None:
        """Leaves its input open: if it exited by itself, nobody could find what its tools had started."""
        self._closed.set()
        with anyio.CancelScope(shield=True):
            await self._agent.close()

    async def initialize(self) -> None:
        response = await self._promptly(self._agent.initialize(protocol_version=acp.PROTOCOL_VERSION))
        if response.protocol_version != acp.PROTOCOL_VERSION:
            raise AgentError(
                f"{self._program} speaks version {response.protocol_version} of ACP, "
                f"and the mesh version {acp.PROTOCOL_VERSION}. Update the older of the two."
            )
        offered = response.agent_capabilities or schema.AgentCapabilities()
        self.can_load = bool(offered.load_session)
        self.takes_images = bool(offered.prompt_capabilities and offered.prompt_capabilities.image)
        self.takes_http = self._dialect.takes_http or bool(
            offered.mcp_capabilities and offered.mcp_capabilities.http
        )

    async def new(self, cwd: Path, servers: Sequence[Server]) -> str:
        return (await self._promptly(self._agent.new_session(str(cwd), mcp_servers=[*servers]))).session_id

    async def load(self, session: str, cwd: Path, servers: Sequence[Server]) -> bool:
        """Whether the program has the session back."""
        if not self.can_load:
            return False
        self._listener.loading.add(session)
        try:
            response = await self._promptly(self._agent.load_session(str(cwd), session, [*servers]))
        except Rejected:
            return False
        finally:
            self._listener.loading.discard(session)
        return self._dialect.restored(response)

    def was_left_unanswered(self, session: str) -> bool:
        """Whether the history that ``load`` replayed ends with a prompt."""
        return session in self._listener.unanswered

    async def fork(self, session: str, cwd: Path, servers: Sequence[Server]) -> str:
        call = self._agent.fork_session(session, str(cwd), mcp_servers=[*servers])
        return (await self._promptly(call)).session_id

    async def prompt(self, session: str, blocks: Sequence[Block], turn: Turn) -> Answer:
        """If cancelled, it returns only when the agent has stopped too, or has had its time to."""
        exchange = Exchange(turn, self._dialect.permission_timeout)
        outcome: list[schema.PromptResponse | AgentError] = []
        # Giving up on the call would leave us blind to whether the agent is still at work.
        patience = anyio.CancelScope(shield=True)

        async def call() -> None:
            with patience:
                try:
                    outcome.append(await self._answered(self._agent.prompt(session, [*blocks])))
                except AgentError as error:
                    outcome.append(error)
            self._stuck |= patience.cancelled_caught
            tasks.cancel_scope.cancel()

        await anyio.lowlevel.checkpoint_if_cancelled()
        self._prompted.add(session)
        self._listener.exchanges[session] = exchange
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(call)
                try:
                    await exchange.show_progress()
                except AgentError as error:
                    too_long = error
                finally:
                    exchange.end()
                    if not outcome:
                        patience.deadline = anyio.current_time() + self._cancel_timeout
                        await self._cancel(session)
                outcome.insert(0, too_long)
        finally:
            del self._listener.exchanges[session]
        await anyio.lowlevel.checkpoint_if_cancelled()
        if isinstance(outcome[0], AgentError):
            raise outcome[0]
        return exchange.answer(outcome[0])

    async def _cancel(self, session: str) -> None:
        with anyio.move_on_after(self._cancel_timeout, shield=True), suppress(ConnectionError):
            await anyio.lowlevel.checkpoint()  # The prompt goes out first.
            await self._agent.cancel(session)

    async def _promptly(self, call: Awaitable[T]) -> T:
        # The wait runs on from earlier calls, or turns with a short timeout would never find a hang.
        if self._pipe.heard_at >= self._asked_at:
            self._asked_at = anyio.current_time()
        with anyio.CancelScope(deadline=self._asked_at + self._start_timeout):
            return await self._answered(call)
        self._stuck = True
        limit = duration_text(self._start_timeout)
        raise AgentError(self._explained(f"gave no ACP answer within its `start_timeout` of {limit}"))

    async def _answered(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except ConnectionError:
            await self._closed.wait()
            raise AgentError(self._ending) from None
        except ValidationError:
            raise AgentError(f"{self._program} gave an answer that is not valid ACP.") from None
        except acp.RequestError as error:
            details = error.data.get("details") if isinstance(error.data, dict) else error.data
            said = redact(f"{error}: {details}" if details else str(error))
            cure = " Run it by hand and log in, or put its key in `env`." * (error.code == _AUTH_REQUIRED)
            plain = f"{self._program} reported an error: {said[:_MAX_QUOTE].rstrip('.')}.{cure}"
            raise Rejected(self._diagnosis(said) or plain) from None

    def _explained(self, how: str) -> str:
        parts = [f"{self._program} {how}."]
        # Once it has served two sessions, what it printed may hold someone else's words.
        if len(self._prompted) > 1:
            return parts[0]
        if stray := redact(self._pipe.stray):
            parts.append(f"It printed {stray!r}, which is not ACP: check the arguments in `command`.")
        if stderr := self._child.stderr.strip():
            parts.append(f"Its last words: {stderr[-_MAX_QUOTE:]}")
        return (not self._prompted and self._diagnosis(stderr)) or " ".join(parts)

    def _diagnosis(self, text: str) -> str | None:
        finding = self._dialect.diagnose(text)
        return f"{finding.message} {finding.cure}" if finding else None
