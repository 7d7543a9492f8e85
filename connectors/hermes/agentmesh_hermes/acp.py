"""Hermes by ``hermes acp``: warm processes, streaming, images and approvals."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import attrs

from agentmesh.builtin.acp import AcpAgent, Answer, Dialect, Launch, Steering, ToolCall
from agentmesh.connector import AgentError, AgentTraits, Context, Finding, Turn
from agentmesh.hosts import LONGEST_WAIT
from agentmesh_hermes.database import Database
from agentmesh_hermes.launch import with_prelude
from agentmesh_hermes.ledger import Ledger
from agentmesh_hermes.link import MCP_SWITCH
from agentmesh_hermes.prelude import TOOL_TIMEOUT
from agentmesh_hermes.program import NO_MODEL, HermesProgram
from agentmesh_hermes.words import GAVE_UP, UNCONFIGURED, kind_of

if TYPE_CHECKING:
    from acp.schema import LoadSessionResponse

_ADD_EXTRAS = "Install hermes-agent[acp,mcp] into the Python environment that Hermes runs in."
_NO_ACP = Finding("error", "Hermes lacks its `acp` extra.", _ADD_EXTRAS)
_WRAPPED = Finding(
    "warning",
    "Its `command` is a wrapper, so Hermes gives up on ask_agent and ask_user after 300 seconds, "
    "and on an approval after 60.",
    "Set `command` to the `hermes` script in its virtual environment, or have it use send_to_agent.",
)
_NOT_INSTALLED = "ACP dependencies not installed"
_STEER_QUEUED = "⏩ Steer queued"
_MAX_QUOTE = 500


class _Hermes(Dialect):
    """The dialect of ACP that Hermes speaks."""

    places = 4
    takes_http = True
    # After a cancel that meets a running tool or an idle session, prompts are queued and never run.
    forks_to_recover = True
    keeps_unanswered = True
    permission_timeout = 60.0
    usage_totals = True
    tools_ignored = Finding("warning", "Hermes lacks its `mcp` extra, so it gets no mesh tools.", _ADD_EXTRAS)

    def restored(self, response: LoadSessionResponse) -> bool:
        # An unknown id gets an empty result.
        return response.modes is not None

    def reply(self, answer: Answer) -> str:
        # A model's failure ends the turn normally, but without usage. Its text has many forms, and after
        # streamed words it is not sent at all. Commands and queued prompts lack usage too; we send neither.
        if answer.stop_reason == "end_turn" and (not answer.has_usage or GAVE_UP.match(answer.text)):
            said = answer.text[:_MAX_QUOTE] or "see logs/errors.log in its home."
            raise AgentError(f"Hermes's model failed: {said}")
        return super().reply(answer)

    def action(self, call: ToolCall) -> str | None:
        match call.kind, call.input:
            case "execute", {"description": danger}:
                return kind_of(danger)
        return super().action(call)

    def is_aside(self, text: str) -> bool:
        return text.startswith(_STEER_QUEUED)

    async def steer(self, running: Steering, text: str) -> bool:
        """Hermes adds the text to the next tool's result, and drops it if there is none."""
        from acp import schema

        if not running.is_in_tool:
            return False
        await running.prompt(f"/steer {text}")
        is_queued = False
        async for update in running.updates:
            match update:
                case schema.AgentMessageChunk(content=schema.TextContentBlock(text=said)):
                    is_queued |= self.is_aside(said)
                case schema.ToolCallProgress(status="completed" | "failed") if is_queued:
                    return True
        return False

    def diagnose(self, error: str) -> Finding | None:
        if _NOT_INSTALLED in error or _NO_ACP.message in error:
            return _NO_ACP
        return NO_MODEL if UNCONFIGURED.search(error) or NO_MODEL.message in error else None


@attrs.define(kw_only=True, eq=False)
class HermesAcp(HermesProgram, AcpAgent):
    """The ``hermes-acp`` agent."""

    traits: ClassVar[AgentTraits] = attrs.evolve(AcpAgent.traits, usage="cost")
    dialect: ClassVar[Dialect] = _Hermes()

    _database: Database = attrs.field(factory=Database, init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        with closing(self._database):
            async with AcpAgent.running(self, context):
                yield

    def launch(self, context: Context) -> Launch:
        command = self.command_line(context, "acp")
        environment = self.environment(context) | {MCP_SWITCH: "false", TOOL_TIMEOUT: str(LONGEST_WAIT)}
        prepared = with_prelude(command, "acp")
        return Launch(
            prepared or command,
            context.workspace,
            environment,
            Path(command[0]).name,
            permission_timeout=LONGEST_WAIT if prepared else None,
        )

    @asynccontextmanager
    async def prompting(self, turn: Turn, session: str, context: Context) -> AsyncIterator[bool]:
        ledger = Ledger(self._database, self.home_in_use(context.base_dir), turn, lambda: session)
        if await ledger.begin():
            async with ledger.counting():
                yield True
        else:
            yield False

    async def check(self, context: Context) -> list[Finding]:
        if findings := self.program_findings(context):
            return findings
        findings = await super().check(context)
        if findings[0].level != "ok":
            return findings
        if self.tools and with_prelude(self.command_line(context), "acp") is None:
            findings.append(_WRAPPED)
        return [*findings, *await self.warnings(context)]
