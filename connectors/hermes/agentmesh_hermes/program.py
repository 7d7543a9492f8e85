"""The local ``hermes`` program: what the connectors that run it have in common."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import attrs

from agentmesh import process, values
from agentmesh.connector import AgentConnector, Context, Finding, Turn
from agentmesh.hosts import Host
from agentmesh.kit.programs import find_program, require_program
from agentmesh.link import Offer, Plan
from agentmesh_hermes import host, link
from agentmesh_hermes.home import approval_settings, home_in_use
from agentmesh_hermes.words import version_findings

NO_MODEL = Finding(
    "error",
    "Hermes has no model configured.",
    "Run `hermes model` with HERMES_HOME set to this agent's `home`.",
)
_INSTALL = "Install Hermes Agent, or set `command` to the path of its `hermes` program."


@attrs.define(kw_only=True, eq=False)
class HermesProgram(AgentConnector):
    """The base of connectors that run Hermes as a child process."""

    #: The connector adds the subcommand.
    command: tuple[str, ...] = attrs.field(default=("hermes",), converter=values.command_line)
    #: ``HERMES_HOME``. None leaves the choice to Hermes.
    home: Path | None = attrs.field(default=None, converter=values.optional_path)
    #: More variables for Hermes, such as its model's key.
    env: Mapping[str, str] = attrs.field(factory=dict, converter=values.variables, repr=False)

    @classmethod
    def find_host(cls, place: str | None) -> Host | None:
        return host.find(place)

    @classmethod
    def polled_bots(cls, home: Path | None) -> Mapping[str, Path]:
        return host.polled_bots(home)

    def link(self, offer: Offer) -> Plan:
        return link.plan(offer, self.home_in_use())

    def home_in_use(self, base_dir: Path = Path()) -> Path:
        """``home``, or the folder of the profile that Hermes will choose in it."""
        named = {"HERMES_HOME": str(base_dir / self.home)} if self.home else {}
        return home_in_use({**self.env, **named}, self.command)

    def command_line(self, context: Context, *arguments: str) -> list[str]:
        """``command`` with an absolute path, and the arguments. Raises ``ConnectorError`` if it's missing."""
        program = require_program(self.command[0], context.base_dir, self.env, _INSTALL)
        return [program, *self.command[1:], *arguments]

    def environment(self, context: Context, turn: Turn | None = None) -> dict[str, str]:
        environment = context.environment(turn) | dict(self.env)
        if self.home is not None:
            environment["HERMES_HOME"] = str((context.base_dir / self.home).absolute())
        return environment

    def program_findings(self, context: Context) -> list[Finding]:
        """What is wrong with ``command`` and ``home``, as far as that shows without running Hermes."""
        program = find_program(self.command[0], context.base_dir, self.env, _INSTALL)
        findings = [program] if isinstance(program, Finding) else []
        if self.home is not None and not (context.base_dir / self.home).is_dir():
            cure = "Set `home` to the folder that holds Hermes's config.yaml, usually ~/.hermes."
            findings.append(Finding("error", f"There is no folder {self.home}.", cure))
        return findings

    async def warnings(self, context: Context) -> list[Finding]:
        """About a Hermes that works: its version, and a setting that undoes the agent's ``approvals``."""
        # Unlike `hermes --version`, this looks for no update, and it needs no extra.
        command = self.command_line(context, "acp", "--version")
        said = await process.run(command, cwd=context.workspace, env=self.environment(context))
        findings = version_findings(said.stdout)
        home = self.home_in_use(context.base_dir)
        # Hermes reads YAML 1.1, where a bare `off` is false.
        if context.options.approvals != "allow" and approval_settings(home).get("mode") in ("off", False):
            message = f"`approvals.mode` is off in {home / 'config.yaml'}, so dangerous commands run unasked."
            findings.append(Finding("warning", message, 'Set it to manual, or say `approvals = "allow"`.'))
        return findings
