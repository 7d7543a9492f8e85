"""Runs all checks at once. None of them disturbs a mesh that is running."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import anyio
import attrs

from agentmesh import values
from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.embedded import program
from agentmesh.bus.embedded.server import running_server
from agentmesh.bus.nats.connection import open_connection
from agentmesh.bus.nats.disk import Disk
from agentmesh.bus.nats.versions import version_text
from agentmesh.bus.nats.wire import DiskFull, Wire
from agentmesh.bus.provisioning import Needs
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.config import shared_sessions
from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.connector import Context, Finding
from agentmesh.control.people import guest_lists, key_of
from agentmesh.doctor import env_file, sharing
from agentmesh.errors import MeshError, NotRunning, describe, innermost
from agentmesh.hosting.context import ConnectorContext
from agentmesh.kit.gate import NOBODY
from agentmesh.link.checkup import link_findings
from agentmesh.redaction import redact
from agentmesh.spending import blind_spots
from agentmesh.status import ConnectorStatus, NodeStatus

Check = Callable[[], Awaitable[Sequence[Finding]]]

_LOOK_AT_THE_LOG = "Check its keys. `agentmesh up --verbose` logs more."
_NOTHING_TO_TRY = Finding("ok", "Its keys are valid, and its type has nothing more to try.")
_ONLY_GUESTS = Finding("ok", "It hears only people who were invited. `agentmesh people` lists them.")


@runtime_checkable
class ChecksWhileRunning(Protocol):
    """A channel that can be checked while it runs, where ``check`` could compete for its port or messages."""

    async def check_running(self, context: Context) -> list[Finding]:
        """The part of ``check`` that is harmless while a node runs the channel."""


@attrs.frozen
class Report:
    """What the checks found about one part of the configuration."""

    #: The table of mesh.toml: "nats", "agents.NAME" or "channels.NAME". Or ".env".
    subject: str
    findings: tuple[Finding, ...]


async def examine(
    config: Config, *, timeout: float, on_waiting: Callable[[Sequence[str]], None] = lambda subjects: None
) -> list[Report]:
    """In the order of the file. ``on_waiting`` is told which subjects are still being tried."""
    assert config.mesh.state_dir is not None
    return await _Examination(config, config.mesh.state_dir, timeout).run(on_waiting)


@attrs.define
class _Examination:
    """One run of all checks, which share what is known of the running nodes."""

    config: Config
    state_dir: Path
    timeout: float
    _nodes: list[NodeStatus] = attrs.Factory(list)
    _nodes_known: anyio.Event = attrs.Factory(anyio.Event)
    #: The channels that someone has joined by invitation, if the store can be reached.
    _joined: set[str] = attrs.Factory(set)
    #: The check of a link may start the mesh's NATS, and stops it again.
    _linking: anyio.Lock = attrs.Factory(anyio.Lock)

    async def run(self, on_waiting: Callable[[Sequence[str]], None]) -> list[Report]:
        config = self.config
        checks: dict[str, Check] = {"nats": self._nats}
        checks |= {f"agents.{a.name}": partial(self._agent, a) for a in config.agents.values() if a.connector}
        checks |= {
            f"channels.{c.name}": partial(self._channel, c) for c in config.channels.values() if c.connector
        }
        reports: dict[str, Report] = {}

        async def run(subject: str) -> None:
            reports[subject] = Report(subject, tuple(map(_presentable, await checks[subject]())))
            on_waiting([subject for subject in checks if subject not in reports])

        on_waiting(list(checks))
        async with anyio.create_task_group() as tasks:
            for subject in checks:
                tasks.start_soon(run, subject)
        of_env = tuple(map(_presentable, env_file.findings(config.path))) if config.path else ()
        return [*([Report(".env", of_env)] if of_env else []), *(reports[subject] for subject in checks)]

    async def _nats(self) -> list[Finding]:
        findings = await self._guarded(self._outside if self.config.nats.url else self._embedded)
        if not (self.config.nats.url and findings[0].level == "error"):
            findings += await self._guarded(self._find_nodes)
        self._nodes_known.set()
        # A full disk is found both here and by asking the mesh.
        disk = [] if self.config.nats.url else [Disk(self.state_dir.absolute()).problem()]
        problems = [*disk, *(node.problem for node in self._nodes)]
        return findings + [Finding("error", problem) for problem in problems if problem][:1]

    async def _embedded(self) -> list[Finding]:
        path = program.find_server()
        version = version_text(await program.version_of(path))
        return [Finding("ok", f"The embedded server is nats-server {version}, at {path}.")]

    async def _outside(self) -> list[Finding]:
        async with open_connection(self.config.nats, name="agentmesh doctor") as client:
            version = client.server_info.get("version")
            await (wire := Wire(client)).start()
            problems = await Bus(wire, self.config.mesh.name).provisioning(Needs.of(self.config)).problems()
        connected = Finding("ok", f"Connected to nats-server {version}, which has JetStream.")
        return [connected, *(Finding("error", problem) for problem in problems)]

    async def _find_nodes(self) -> list[Finding]:
        try:
            async with open_bus(
                running_server(self.state_dir, self.config.nats), self.config.mesh.name
            ) as bus:
                self._nodes = await call_the_roll(bus)
                self._joined = await _channels_with_guests(bus)
                full = (await bus.room()).problem() if self.config.nats.url else ""
        except (NotRunning, DiskFull):
            return []
        running = [Finding("ok", f"The mesh is running on {n.host} (process {n.pid}).") for n in self._nodes]
        return [*running, Finding("error", full)] if full else running

    async def _agent(self, agent: AgentEntry) -> list[Finding]:
        assert agent.connector is not None
        context = ConnectorContext(
            name=agent.name, config=self.config, root=self.state_dir, options=agent.options
        )
        findings = await self._guarded(partial(agent.connector.check, context))
        statuses = await self._statuses("agent", agent.name)
        # A node may have other variables, or an older file. If the cause is shown here, once is enough.
        if not any(finding.level == "error" for finding in findings):
            findings += _troubles(statuses)
        findings += shared_sessions.of_session(self.config, agent)
        async with self._linking:
            findings += await self._guarded(partial(link_findings, self.config, agent.name))
        findings += blind_spots.of_agent(self.config, agent)
        return findings or [_NOTHING_TO_TRY]

    async def _channel(self, channel: ChannelEntry) -> list[Finding]:
        connector = channel.connector
        assert connector is not None
        context = ConnectorContext(name=channel.name, config=self.config, root=self.state_dir)
        if statuses := await self._statuses("channel", channel.name):
            findings = _troubles(statuses) or [Finding("ok", "The running mesh has it up.")]
            if isinstance(connector, ChecksWhileRunning):
                findings += await self._guarded(partial(connector.check_running, context))
        else:
            findings = await self._guarded(partial(connector.check, context))
        if channel.name in self._joined:
            findings = [_ONLY_GUESTS if finding == NOBODY else finding for finding in findings]
        shared = partial(sharing.of_bot, self.config, channel)
        findings += await self._guarded(partial(anyio.to_thread.run_sync, shared, abandon_on_cancel=True))
        return findings or [_NOTHING_TO_TRY]

    async def _statuses(self, role: str, name: str) -> list[ConnectorStatus]:
        await self._nodes_known.wait()
        return [c for node in self._nodes for c in node.connectors if (c.role, c.name) == (role, name)]

    async def _guarded(self, check: Check) -> list[Finding]:
        """One check that hangs or raises must not hide what the others found."""
        try:
            with anyio.move_on_after(self.timeout):
                return list(await check())
        except Exception as error:
            text = describe(error)
            if isinstance(innermost(error), MeshError):
                return [Finding("error", line) for line in text.splitlines() or [text]]
            return [Finding("error", f"The check failed: {text}", _LOOK_AT_THE_LOG)]
        message = f"The check did not finish in {values.duration_text(self.timeout)}."
        return [Finding("error", message, "See that the other side is running, or raise --timeout.")]


async def _channels_with_guests(bus: Bus) -> set[str]:
    await bus.roster.refresh()
    lists = guest_lists(bus)
    cards = [card for card in bus.roster.directory.channels.values() if card.invitations]
    return {card.name for card in cards if (known := await lists.get(key_of(card))) and known.guests}


def _troubles(statuses: Sequence[ConnectorStatus]) -> list[Finding]:
    cure = "If that is mended in mesh.toml or in a variable, restart `agentmesh up`."
    problems = dict.fromkeys(status.problem for status in statuses if status.state == "down")
    return [Finding("error", f"The running mesh has it down: {problem}", cure) for problem in problems]


def _presentable(finding: Finding) -> Finding:
    """With a cure, and without secrets. An error's text is its cause, and then its cure if it has one."""
    message, cure = finding.message, finding.cure
    if finding.level != "ok" and not cure:
        message, *rest = re.split(r"(?<=\.) (?=[A-Z])", message, maxsplit=1)
        cure = rest[0] if rest else _LOOK_AT_THE_LOG
    return Finding(finding.level, redact(message), redact(cure))
