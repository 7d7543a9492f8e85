"""The connector: sessions and turns on a pool of ACP processes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, ClassVar

import attrs

from agentmesh.builtin.acp import gemini, opencode
from agentmesh.builtin.acp.coding import DIALECTS
from agentmesh.builtin.acp.dialect import Dialect, Launch
from agentmesh.builtin.acp.installed import install_advice, wrong_command
from agentmesh.builtin.acp.modes import enter_mode
from agentmesh.builtin.acp.pool import Pool, Session, Worker, open_pool
from agentmesh.builtin.acp.program import AcpProgram
from agentmesh.connector import AgentTraits, Context, Finding, Turn, Unavailable
from agentmesh.kit.programs import require_program
from agentmesh.values import command_line, variables

if TYPE_CHECKING:
    from agentmesh.builtin.acp.client import Client

_SESSION_ID = "acp_session"
_HISTORY_LOST = "(Our earlier conversation could not be restored, so this is a fresh start.)"
_ABANDONED = "[The last request was cancelled or failed. Leave it undone, unless asked again below.]\n\n"


@attrs.define(kw_only=True, eq=False, slots=False)
class AcpAgent(AcpProgram):
    """An ACP program, however it is started."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="local", attachments="images", workspace=True, streaming=True, mcp=True, usage="tokens"
    )

    _running: tuple[Context, Pool] | None = attrs.field(default=None, init=False)
    #: The process and the session of each turn that has its prompt in flight.
    _prompts: dict[str, tuple[Client, str]] = attrs.field(factory=dict, init=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with open_pool(self, await self.prepared(context), context.log) as pool:
            self._running = context, pool
            try:
                yield
            finally:
                self._running = None

    async def check(self, context: Context) -> list[Finding]:
        from agentmesh.builtin.acp.checkup import examine

        return await examine(self, context)

    async def take_turn(self, turn: Turn) -> str:
        if self._running is None:
            raise Unavailable("The agent's program has not started.")
        context, pool = self._running
        from agentmesh.builtin.acp.content import prompt_blocks

        with pool.place(turn.session_key) as worker:
            client = await worker.started()
            session = await self._open(worker, client, turn, context)
            await enter_mode(client, session.id, self.acp_mode, context.options.approvals)
            turn.tools.bind(session.id)
            preface = _ABANDONED if session.unanswered and client.dialect.keeps_unanswered else ""
            blocks = prompt_blocks(turn, preface, takes_images=client.takes_images)
            session.unanswered = True  # It stands unless there is a reply.
            self._prompts[turn.id] = client, session.id
            try:
                async with self.prompting(turn, session.id, context) as is_counted:
                    answer = await client.prompt(session.id, blocks, turn, is_counted=is_counted)
            finally:
                del self._prompts[turn.id]
            reply = client.dialect.reply(answer)
            session.unanswered = False
        if session.lost:
            session.lost = False
            return f"{_HISTORY_LOST}\n\n{reply}".rstrip()
        return reply

    def prompting(self, turn: Turn, session: str, context: Context) -> AbstractAsyncContextManager[bool]:
        """Surrounds each prompt. It gives True if it reports the usage itself, from the program's files."""
        return nullcontext(False)

    async def steer(self, turn: Turn, text: str) -> bool:
        if turn.id not in self._prompts:
            return False
        client, session = self._prompts[turn.id]
        return await client.steer(session, text)

    async def _open(self, worker: Worker, client: Client, turn: Turn, context: Context) -> Session:
        """The turn's session, ready for a prompt in this process."""
        from agentmesh.builtin.acp.content import tool_server

        key, cwd = turn.session_key, context.workspace.absolute()
        stored = await turn.memory.get(_SESSION_ID)
        session = worker.sessions.get(key)
        if session and session.id != stored:
            session = None  # It was never opened whole, or another node has taken a turn since.
        lost = False
        if session and session.closing:
            await session.closing.wait()
            lost, session = session.lost, None
        if session and not (client.view(session.id).is_interrupted and client.dialect.forks_to_recover):
            return session

        url = turn.tools.url if self.tools else None
        servers = (
            [tool_server(turn, context, url, takes_http=client.takes_http, dialect=client.dialect)]
            if url
            else []
        )
        # Even if this is cut short, the process may hold a copy from now on.
        worker.sessions.setdefault(key, Session(id=""))
        if session:
            forked = await client.fork(session.id, cwd, servers)
            session = attrs.evolve(session, id=forked)
        elif stored and await client.load(stored, cwd, servers):
            session = Session(stored, lost=lost, unanswered=client.view(stored).ends_with_prompt)
        else:
            session = Session(await client.new(cwd, servers), lost=bool(stored))
            if stored:
                context.log.warning("Session %s could not be loaded, and starts afresh", stored)
        if session.id != stored:
            await turn.memory.put(_SESSION_ID, session.id)
        worker.sessions[key] = session
        return session


@attrs.define(kw_only=True, eq=False)
class Acp(AcpAgent):
    """Any ACP agent, by its command line."""

    traits: ClassVar[AgentTraits] = attrs.evolve(AcpAgent.traits, usage="cost")

    #: Started in the folder of mesh.toml, and never through a shell.
    command: tuple[str, ...] = attrs.field(converter=command_line)
    #: More variables for it, such as its model's key.
    env: Mapping[str, str] = attrs.field(factory=dict, converter=variables, repr=False)

    def launch(self, context: Context) -> Launch:
        name, *arguments = self.command
        program = require_program(name, context.base_dir, self.env, install_advice(name))
        return Launch([program, *arguments], context.base_dir, context.environment() | dict(self.env))

    async def check(self, context: Context) -> list[Finding]:
        return [mistake] if (mistake := wrong_command(self.command)) else await super().check(context)

    async def prepared(self, context: Context) -> Launch:
        launch = attrs.evolve(self.launch(context), must_ask=context.options.approvals != "allow")
        if gemini.is_gemini(self.command):
            launch = gemini.shielded(launch, context.base_dir / ".env")
        if launch.must_ask and opencode.is_opencode(launch.command):
            return await opencode.asking(launch, context.workspace, self.start_timeout)
        return launch

    def dialect_of(self, name: str) -> Dialect:
        return DIALECTS.get(name, self.dialect)
