"""The protocol's calls, made on one child process. Whatever goes wrong becomes an ``AgentError``."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterable, Awaitable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
import anyio
import attrs
from acp import schema
from pydantic import ValidationError

from agentmesh.builtin.acp.content import Block, Server
from agentmesh.builtin.acp.dialect import Answer, Launch
from agentmesh.builtin.acp.exchange import Exchange
from agentmesh.builtin.acp.listener import Listener, SessionView
from agentmesh.builtin.acp.pipe import Pipe
from agentmesh.builtin.acp.program import AcpProgram
from agentmesh.builtin.acp.usage import Meter, report
from agentmesh.connector import AgentError, Turn, redact
from agentmesh.process import Child, Finished
from agentmesh.values import duration_text

T = TypeVar("T")

_AUTH_REQUIRED = -32000
_EXIT_WAIT = 2.0
_LOGIN_WAIT = 6.0
_MAX_QUOTE = 400


class Rejected(AgentError):
    """An error with which the program answered a call."""


@attrs.frozen
class _Running:
    """The ``Steering`` of one prompt."""

    session: str
    greeting: Mapping[str, Any]
    updates: AsyncIterable[object]
    _client: Client
    _exchange: Exchange

    @property
    def is_in_tool(self) -> bool:
        return self._exchange.is_in_tool

    async def request(self, method: str, params: Mapping[str, Any]) -> Any:
        return await self._client.call_extension(method, params)

    async def prompt(self, text: str) -> None:
        await self._client.interject(self.session, text)


class Client:
    """Our side of ACP with one child process."""

    def __init__(self, child: Child, launch: Launch, keys: AcpProgram, log: logging.Logger) -> None:
        self.can_load = self.can_close = self.takes_images = self.takes_http = False
        self.dialect = keys.dialect
        self.version: str | None = None
        self._greeting: Mapping[str, Any] = {}
        self._tells_login = False
        self._child = child
        self._launch = launch
        self._program = launch.name or Path(launch.command[0]).name
        self._keys = keys
        self._log = log
        self._pipe = Pipe(child)
        self._listener = Listener(log)
        self._agent = acp.connect_to_agent(cast(acp.Client, self._listener), self._pipe)
        self._asked_at = -math.inf
        self._prompted: set[str] = set()
        self._stuck = False
        self._ending = f"{self._program} was shut down."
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
        # A program that can't send its warnings as notices puts them in the reply.
        notices = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
        ours = schema.ClientCapabilities(session=notices)
        response = await self._promptly(self._agent.initialize(acp.PROTOCOL_VERSION, ours))
        if response.protocol_version != acp.PROTOCOL_VERSION:
            raise AgentError(
                f"{self._program} speaks version {response.protocol_version} of ACP, "
                f"and the mesh version {acp.PROTOCOL_VERSION}. Update the older of the two."
            )
        if info := response.agent_info:
            self.dialect, self.version = self._keys.dialect_of(info.name), info.version
        self._greeting = response.field_meta or {}
        offered = response.agent_capabilities or schema.AgentCapabilities()
        self._tells_login = "authStatus" in (offered.field_meta or {})
        self.can_load = bool(offered.load_session)
        self.can_close = bool(offered.session_capabilities and offered.session_capabilities.close)
        self.takes_images = bool(offered.prompt_capabilities and offered.prompt_capabilities.image)
        self.takes_http = self.dialect.takes_http or bool(
            offered.mcp_capabilities and offered.mcp_capabilities.http
        )

    async def is_logged_out(self) -> bool | None:
        """Whether the program says so. None if it has promised to tell, and does not."""
        with anyio.move_on_after(_LOGIN_WAIT):
            if self._tells_login:
                await self._listener.told_login.wait()
            return self._listener.is_logged_out
        return None

    async def new(self, cwd: Path, servers: Sequence[Server]) -> str:
        call = self._agent.new_session(str(cwd), mcp_servers=[*servers], **self._session_meta(cwd))
        response = await self._promptly(call)
        self._listener.sessions[response.session_id] = SessionView(cwd=cwd).settled(response)
        return response.session_id

    async def load(self, session: str, cwd: Path, servers: Sequence[Server]) -> bool:
        """Whether the program has the session back."""
        if not self.can_load:
            return False
        # Its cost may go on from before, or begin again.
        view = self._listener.sessions[session] = SessionView(
            cwd=cwd, meter=Meter(cost=None), is_loading=True
        )
        try:
            call = self._agent.load_session(str(cwd), session, [*servers], **self._session_meta(cwd))
            response = await self._promptly(call)
        except Rejected:
            return False
        view.settled(response)
        return self.dialect.restored(response)

    def _session_meta(self, cwd: Path) -> Mapping[str, Any]:
        must_ask = self._launch.must_ask and self._keys.acp_mode in (None, *self.dialect.asking_modes)
        return self.dialect.session_meta(self._launch.env, cwd, must_ask=must_ask)

    def view(self, session: str) -> SessionView:
        return self._listener.sessions[session]

    async def fork(self, session: str, cwd: Path, servers: Sequence[Server]) -> str:
        response = await self._promptly(self._agent.fork_session(session, str(cwd), mcp_servers=[*servers]))
        view = SessionView(cwd=cwd, meter=Meter(cost=None))
        self._listener.sessions[response.session_id] = view.settled(response)
        return response.session_id

    async def set_mode(self, session: str, mode: str) -> None:
        await self._promptly(self._agent.set_session_mode(session, mode))
        self.view(session).mode = mode

    async def close_session(self, session: str) -> None:
        await self._promptly(self._agent.close_session(session))
        self._listener.sessions.pop(session, None)

    async def prompt(self, session: str, blocks: Sequence[Block], turn: Turn, *, is_counted: bool) -> Answer:
        """If cancelled, it returns only when the agent has stopped too, or has had its time to."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        view, patience = (
            self.view(session),
            self._launch.permission_timeout or self.dialect.permission_timeout,
        )
        exchange = view.exchange = Exchange(turn, self.dialect, view.cwd, patience)
        self._prompted.add(session)
        try:
            await self._run(session, blocks, exchange)
            exchange.check_size()
        except BaseException:
            view.is_interrupted = True
            raise
        finally:
            view.exchange = None
            answer = exchange.answer(view.model)
            rows = self.dialect.spent(answer) if answer else []
            if self.dialect.usage_totals:
                rows = view.meter.read_tokens(rows)
            with anyio.move_on_after(self._keys.cancel_timeout, shield=True):
                cost = view.meter.read_cost()
                if not is_counted:
                    await report(turn, rows, cost, self._log)
        assert answer
        return answer

    async def steer(self, session: str, text: str) -> bool:
        if (exchange := self.view(session).exchange) is None:
            return False
        with exchange.watched() as updates:
            return await self.dialect.steer(_Running(session, self._greeting, updates, self, exchange), text)

    async def call_extension(self, method: str, params: Mapping[str, Any]) -> Any:
        return await self._answered(self._agent.ext_method(method, dict(params)))

    async def interject(self, session: str, text: str) -> None:
        """A second prompt, beside the one that runs."""
        block = schema.TextContentBlock(type="text", text=text)
        try:
            await self._answered(self._agent.prompt(session, [block]))
        except anyio.get_cancelled_exc_class():
            # It may have found the session idle, and be running as a turn that nobody waits for.
            self.view(session).is_interrupted = True
            await self._cancel(session)
            raise

    async def _run(self, session: str, blocks: Sequence[Block], exchange: Exchange) -> None:
        errors: list[AgentError] = []
        # Giving up on the call would leave us blind to whether the agent is still at work.
        patience = anyio.CancelScope(shield=True)

        async def call() -> None:
            with patience:
                try:
                    exchange.response = await self._answered(self._agent.prompt(session, [*blocks]))
                except AgentError as error:
                    errors.append(error)
            self._stuck |= patience.cancelled_caught
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
            try:
                await exchange.show_progress()
            except AgentError as error:
                too_long = error
            finally:
                exchange.end()
                if not (exchange.response or errors):
                    patience.deadline = anyio.current_time() + self._keys.cancel_timeout
                    await self._cancel(session)
            errors.insert(0, too_long)
        await anyio.lowlevel.checkpoint_if_cancelled()
        if errors:
            raise errors[0]

    async def _cancel(self, session: str) -> None:
        with anyio.move_on_after(self._keys.cancel_timeout, shield=True), suppress(ConnectionError):
            await anyio.lowlevel.checkpoint()  # The prompt goes out first.
            await self._agent.cancel(session)

    async def _promptly(self, call: Awaitable[T]) -> T:
        # The wait runs on from earlier calls, or turns with a short timeout would never find a hang.
        if self._pipe.heard_at >= self._asked_at:
            self._asked_at = anyio.current_time()
        with anyio.CancelScope(deadline=self._asked_at + self._keys.start_timeout):
            return await self._answered(call)
        self._stuck = True
        limit = duration_text(self._keys.start_timeout)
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
            cure = f" {self.dialect.login}" * (error.code == _AUTH_REQUIRED)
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
        finding = self.dialect.diagnose(text)
        return f"{finding.message} {finding.cure}" if finding else None
