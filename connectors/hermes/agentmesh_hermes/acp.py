"""Hermes by ``hermes acp``: warm processes, streaming, images and approvals."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import attrs

from agentmesh.builtin.acp import AcpAgent, Answer, Dialect, Launch
from agentmesh.connector import AgentError, Context, Finding
from agentmesh.hosts import LONGEST_WAIT
from agentmesh_hermes.launch import with_prelude
from agentmesh_hermes.link import MCP_SWITCH
from agentmesh_hermes.prelude import TOOL_TIMEOUT
from agentmesh_hermes.program import NO_MODEL, HermesProgram

if TYPE_CHECKING:
    from acp.schema import LoadSessionResponse

_ADD_EXTRAS = "Install hermes-agent[acp,mcp] into the Python environment that Hermes runs in."
_NO_ACP = Finding("error", "Hermes lacks its `acp` extra.", _ADD_EXTRAS)
_WRAPPED = Finding(
    "warning",
    "Its `command` is a wrapper, so Hermes gives up on ask_agent after 300 seconds.",
    "Set `command` to the `hermes` script in its virtual environment, or have it use send_to_agent.",
)
_SYMPTOMS = {"ACP dependencies not installed": _NO_ACP, "No LLM provider configured": NO_MODEL}
# The failures that Hermes reports with usage, as if its model had written them.
_GAVE_UP = re.compile(
    r"⚠️ No reply: |I apologize, but I encountered (repeated errors:|an error while processing)"
)
_MAX_QUOTE = 500


class _Hermes(Dialect):
    """The dialect of ACP that Hermes speaks."""

    places = 4
    takes_http = True
    # After a cancel that meets a running tool or an idle session, prompts are queued and never run.
    forks_to_recover = True
    keeps_unanswered = True
    permission_timeout = 60.0
    tools_ignored = Finding("warning", "Hermes lacks its `mcp` extra, so it gets no mesh tools.", _ADD_EXTRAS)

    def restored(self, response: LoadSessionResponse) -> bool:
        # An unknown id gets an empty result.
        return response.modes is not None

    def reply(self, answer: Answer) -> str:
        # A model's failure ends the turn normally, but without usage. Its text has many forms, and after
        # streamed words it is not sent at all. Commands and queued prompts lack usage too; we send neither.
        if answer.stop_reason == "end_turn" and (not answer.has_usage or _GAVE_UP.match(answer.text)):
            said = answer.text[:_MAX_QUOTE] or "see logs/errors.log in its home."
            raise AgentError(f"Hermes's model failed: {said}")
        return super().reply(answer)

    def diagnose(self, error: str) -> Finding | None:
        for symptom, finding in _SYMPTOMS.items():
            if symptom in error or finding.message in error:
                return finding
        return None


@attrs.define(kw_only=True, eq=False)
class HermesAcp(HermesProgram, AcpAgent):
    """The ``hermes-acp`` agent."""

    dialect: ClassVar[Dialect] = _Hermes()

    def launch(self, context: Context) -> Launch:
        command = self.command_line(context, "acp")
        environment = self.environment(context) | {MCP_SWITCH: "false", TOOL_TIMEOUT: str(LONGEST_WAIT)}
        return Launch(
            with_prelude(command, "acp") or command, context.workspace, environment, Path(command[0]).name
        )

    async def check(self, context: Context) -> list[Finding]:
        if findings := self.program_findings(context):
            return findings
        findings = await super().check(context)
        is_wrapped = with_prelude(self.command_line(context), "acp") is None
        return [*findings, _WRAPPED] if self.tools and is_wrapped and findings[0].level == "ok" else findings
