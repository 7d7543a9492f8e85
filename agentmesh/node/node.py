"""One process of a mesh: its connectors, and the services that every node offers."""

from __future__ import annotations

import os
import secrets
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.embedded.server import embedded_server
from agentmesh.bus.nats.streams import NoStream
from agentmesh.bus.provisioning import Needs
from agentmesh.bus.records.codec import NEWEST_FORMAT, Unreadable
from agentmesh.bus.roll_call import TURNS_IN_STATUS, RollCall, refuse_older_nodes
from agentmesh.chains.admission import DiskReport
from agentmesh.client.door import DoorClient
from agentmesh.config.changes import refuse_fixed_keys
from agentmesh.config.model import Config
from agentmesh.errors import ConfigError, Reason
from agentmesh.hosting.services import Services
from agentmesh.node import declaration
from agentmesh.node.inspection import Inspection
from agentmesh.node.janitor import Janitor
from agentmesh.node.runners import Runners
from agentmesh.redaction import get_logger
from agentmesh.settings import Schedule
from agentmesh.status import NodeStatus, TurnStatus
from agentmesh.tasks import background, every

log = get_logger("agentmesh")

_JANITOR_EVERY = 1.0
_ACCOUNTS_EVERY = 5.0
_INSPECT_EVERY = 10.0
_REDECLARE_EVERY = 900.0


class Node:
    """The runners of one process, its answer to roll calls, and its share of the housekeeping."""

    def __init__(self, config: Config, root: Path, services: Services, inspection: Inspection) -> None:
        self.config = config
        self.services = services
        #: Each is called with every event that this process makes.
        self.hooks = services.events.hooks
        self.id = secrets.token_hex(6)
        #: Where its HTTP listener is, if it has one.
        self.url: str | None = None
        #: Whether it takes messages.
        self.ready = False
        #: What its front doors work through.
        self.client = DoorClient(services)
        self._inspection = inspection
        self._disk = services.bus.wire.client.disk
        self._began = time.time()
        self._janitor = Janitor(services, self.id, config.mesh.retention)
        self.runners = Runners(self.client, root, self.id, self._janitor.shared)
        self.agents, self.channels = self.runners.agents, self.runners.channels
        self._declaring = anyio.Lock()
        self._schedules: dict[Schedule, anyio.CancelScope] = {}
        self._chores: TaskGroup

    @property
    def dashboard_token(self) -> str:
        return (self.config.http and self.config.http.token) or self.services.tokens.for_dashboard()

    def status(self, turns_after: str | None = None) -> NodeStatus:
        turns = list(self.runners.oversight.turns())
        if turns_after is not None:
            later = (turn for turn in turns if turn.message.id > turns_after)
            turns = sorted(later, key=lambda turn: turn.message.id)
        return NodeStatus(
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            began=self._began,
            url=self.url,
            problem=self._disk.problem() if self._disk else "",
            reads=NEWEST_FORMAT,
            connectors=self.runners.statuses(),
            turns=tuple(
                TurnStatus(
                    id=turn.message.id,
                    agent=turn.message.recipient,
                    chain=turn.message.chain,
                    session=turn.session_key,
                    sender=turn.message.sender,
                    began=turn.began,
                )
                for turn in turns[:TURNS_IN_STATUS]
            ),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        signals = self.services.bus.signals
        await self._refuse_older_nodes(self.config)
        await self._declare()
        await self._inspection.end_chains(self.services.engine)
        async with (
            signals.serve(["disk"] if self._disk else [], DiskReport, self._report_disk),
            signals.serve(["nodes", f"node.{self.id}"], RollCall, self._answer_roll),
        ):
            async with self.runners.running(self.config, self.url), background() as self._chores:
                self._start_chores()
                yield
            if self.config.mesh.state_dir or self.config.nats.url:
                await self._janitor.close_accounts()

    async def drain(self, grace: float) -> None:
        """Lets running turns go on for ``grace`` seconds, delivers their replies, and hands the rest back."""
        self.ready = False
        await self.runners.drain(grace)

    async def check(self, config: Config) -> None:
        """Raises ``ConfigError`` if it could not take this configuration. Nothing is changed."""
        refuse_fixed_keys(self.config, config)
        await self._refuse_older_nodes(config)
        if problems := await self.services.bus.provisioning(Needs.of(config)).problems():
            raise ConfigError(*problems)

    async def take(self, config: Config, restarts: Collection[str]) -> None:
        """Goes on with a configuration that it has checked. ``restarts`` names tables."""
        bus, old = self.services.bus, self.config
        # The environment still holds the secrets that the file no longer names.
        config = attrs.evolve(config, secret_variables=config.secret_variables | old.secret_variables)
        async with self._declaring:
            if (config.mesh.retention, config.mesh.max_storage) != (old.mesh.retention, old.mesh.max_storage):
                await bus.provisioning(Needs.of(config)).provide()
            bus.roster.hold_on_to(r.agent.card for n, r in self.agents.items() if n not in config.agents)
            await bus.roster.declare(declaration.source_of(config), declaration.of(config))
            self.config = config
        self._janitor.set_retention(config.mesh.retention)
        self._follow_schedules()
        await self.runners.take(config, restarts)

    async def _refuse_older_nodes(self, config: Config) -> None:
        if declaration.of(config).has_budgets:
            # One that starts later refuses the declaration. One that runs already would spend unseen.
            await self.services.bus.roster.refresh()
            await refuse_older_nodes(self.services.bus, "budgets")

    def _start_chores(self) -> None:
        tasks = self._chores
        tasks.start_soon(every, _JANITOR_EVERY, self._keep_house)
        tasks.start_soon(every, _ACCOUNTS_EVERY, self._janitor.keep_accounts)
        tasks.start_soon(every, _REDECLARE_EVERY, self._declare)
        tasks.start_soon(every, _INSPECT_EVERY, self._inspect)
        self._follow_schedules()

    def _follow_schedules(self) -> None:
        """One that stays is left alone, so that it misses no firing."""
        config = self.config
        runs_any = any(e.connector for e in config.agents.values()) or any(
            e.connector for e in config.channels.values()
        )
        wanted = set(config.schedules if runs_any else ())
        for schedule in self._schedules.keys() - wanted:
            self._schedules.pop(schedule).cancel()
        for schedule in wanted - self._schedules.keys():
            self._schedules[schedule] = anyio.CancelScope()
            self._chores.start_soon(self._run_schedule, schedule, self._schedules[schedule])

    async def _run_schedule(self, schedule: Schedule, scope: anyio.CancelScope) -> None:
        from agentmesh.node.schedules import run_schedule

        with scope:
            await run_schedule(self.services, schedule)

    async def _keep_house(self) -> None:
        known = set(self._janitor.shared)
        await self._janitor.round()
        for owner in self._janitor.shared - known:
            if (runner := self.agents.get(owner.name)) and runner.agent.connector.traits.sessions == "local":
                log.warning(
                    "Another process runs %s too, and its type keeps sessions on the local disk. Unless both "
                    "share that folder, a session loses its history whenever it changes process.",
                    owner.name,
                )

    async def _inspect(self) -> None:
        await self._inspection.look_again(self.services.engine)

    async def _declare(self) -> None:
        async with self._declaring:
            await self.services.bus.roster.declare(
                declaration.source_of(self.config), declaration.of(self.config)
            )
        for channel in list(self.channels.values()):
            await channel.keep_announced()

    async def _answer_roll(self, call: RollCall) -> NodeStatus:
        return self.status(call.turns_after)

    async def _report_disk(self, _: DiskReport) -> DiskReport:
        return DiskReport(self._disk.problem() if self._disk else "")


@asynccontextmanager
async def open_node(config: Config, *, connectors_in: Path | None = None) -> AsyncIterator[Node]:
    """A node that is connected, and runs nothing yet.

    ``connectors_in`` is a state folder for the connectors alone: a temporary mesh then has their keys.
    """
    async with AsyncExitStack() as stack:
        root = config.mesh.state_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="agentmesh-"))
        )
        nats = config.nats
        if not nats.url:
            nats = await stack.enter_async_context(
                embedded_server(root, nats, durable=config.mesh.state_dir is not None)
            )
        inspection = Inspection(None if config.nats.url else Folder(root))

        async def prepare(bus: Bus) -> None:
            # First, so that a newer release's mesh is refused before any of its settings is changed.
            with suppress(NoStream):
                await bus.roster.refresh()
            await bus.provision(Needs.of(config))
            await inspection.mend_streams(bus)

        try:
            bus = await stack.enter_async_context(open_bus(nats, config.mesh.name, prepare=prepare))
            services = await Services.on(bus)
        except Unreadable as error:
            if error.reason != Reason.NEWER_FORMAT:
                raise
            # No restart cures it, and this error's exit code tells a service manager so.
            raise ConfigError(f"The mesh {config.mesh.name!r} was run by a newer release. {error}") from None
        yield Node(config, connectors_in or root, services, inspection)
