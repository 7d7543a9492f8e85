"""One process of a mesh: its connectors, and the services that every node offers."""

from __future__ import annotations

import os
import secrets
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from agentmesh.agents.agent import Agent
from agentmesh.agents.oversight import Oversight
from agentmesh.agents.runner import AgentRunner
from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.embedded.server import embedded_server
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.nats.streams import NoStream
from agentmesh.bus.provisioning import Needs
from agentmesh.bus.records.codec import NEWEST_FORMAT, Unreadable
from agentmesh.bus.roll_call import RollCall, refuse_older_nodes
from agentmesh.chains.admission import DiskReport
from agentmesh.channels.runner import ChannelRunner
from agentmesh.config.model import Config
from agentmesh.errors import ConfigError, Reason
from agentmesh.hosting.context import ConnectorContext
from agentmesh.hosting.services import Services
from agentmesh.hosting.store import BusStore
from agentmesh.hosting.supervisor import Supervisor
from agentmesh.node import declaration
from agentmesh.node.inspection import Inspection
from agentmesh.node.janitor import Janitor
from agentmesh.redaction import get_logger
from agentmesh.status import NodeStatus, TurnStatus
from agentmesh.tasks import background, every

log = get_logger("agentmesh")

_JANITOR_EVERY = 1.0
_ACCOUNTS_EVERY = 5.0
_INSPECT_EVERY = 10.0
_REDECLARE_EVERY = 900.0
_TIME_FOR_LAST_REPLIES = 2.0
_TURNS_IN_STATUS = 200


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
        self.agents: dict[str, AgentRunner] = {}
        self.channels: dict[str, ChannelRunner] = {}
        self._root = root
        self._inspection = inspection
        self._disk = services.bus.wire.client.disk
        self._began = time.time()
        self._janitor = Janitor(services, self.id, config.mesh.retention)
        self._oversight = Oversight(services.engine, self.agents)

    @property
    def dashboard_token(self) -> str:
        return (self.config.http and self.config.http.token) or self.services.tokens.for_dashboard()

    def status(self) -> NodeStatus:
        turns = list(self._oversight.turns())
        return NodeStatus(
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            began=self._began,
            url=self.url,
            problem=self._disk.problem() if self._disk else "",
            reads=NEWEST_FORMAT,
            connectors=tuple(runner.status() for runner in self._runners),
            turns=tuple(
                TurnStatus(
                    id=turn.message.id,
                    agent=turn.message.recipient,
                    chain=turn.message.chain,
                    session=turn.session_key,
                    sender=turn.message.sender,
                    began=turn.began,
                )
                for turn in turns[:_TURNS_IN_STATUS]
            ),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        signals = self.services.bus.signals
        if declaration.of(self.config).has_budgets:
            # One that starts later refuses the declaration. One that runs already would spend unseen.
            await self.services.bus.roster.refresh()
            await refuse_older_nodes(self.services.bus, "budgets")
        await self._declare()
        await self._inspection.end_chains(self.services.engine)
        self._make_runners()
        async with (
            signals.serve(["disk"] if self._disk else [], DiskReport, self._report_disk),
            signals.serve(["nodes", f"node.{self.id}"], RollCall, self._answer_roll),
            self._oversight.running(),
            background() as tasks,
        ):
            await _together(partial(runner.start, tasks) for runner in self._runners)
            self._start_chores(tasks)
            yield
            await _together(runner.stop for runner in self._runners)
            if self.config.mesh.state_dir or self.config.nats.url:
                await self._janitor.close_accounts()

    async def drain(self, grace: float) -> None:
        """Lets running turns go on for ``grace`` seconds, delivers their replies, and hands the rest back."""
        self.ready = False
        await _together(partial(agent.drain, grace) for agent in self.agents.values())
        grace = min(grace, _TIME_FOR_LAST_REPLIES)
        await _together(partial(channel.drain, grace) for channel in self.channels.values())

    @property
    def _runners(self) -> list[AgentRunner | ChannelRunner]:
        return [*self.agents.values(), *self.channels.values()]

    def _make_runners(self) -> None:
        services, config = self.services, self.config
        for name, agent in config.agents.items():
            if agent.connector:
                context = self._context(name)
                context.options, context.token, context.url = (
                    agent.options,
                    services.tokens.issue(name),
                    self.url,
                )
                self.agents[name] = AgentRunner(
                    Agent(
                        card=declaration.agent_card(agent, config.mesh),
                        connector=agent.connector,
                        context=context,
                        services=services,
                        supervisor=Supervisor(agent.connector, context, services.events),
                        is_shared=partial(self._janitor.shared.__contains__, Owner("agent", name)),
                    )
                )
        for name, channel in config.channels.items():
            if connector := channel.connector:
                card, options = declaration.channel_card(channel, connector.traits), channel.options
                self.channels[name] = ChannelRunner(
                    services, card, connector, self._context(name), options, self.id
                )

    def _context(self, name: str) -> ConnectorContext:
        store = BusStore(self.services.bus, "connector", name)
        return ConnectorContext(name=name, config=self.config, root=self._root, bus_store=store)

    def _start_chores(self, tasks: TaskGroup) -> None:
        tasks.start_soon(every, _JANITOR_EVERY, self._keep_house)
        tasks.start_soon(every, _ACCOUNTS_EVERY, self._janitor.keep_accounts)
        tasks.start_soon(every, _REDECLARE_EVERY, self._declare)
        tasks.start_soon(every, _INSPECT_EVERY, self._inspect)
        if self.config.schedules and (self.agents or self.channels):
            from agentmesh.node.schedules import run_schedule

            for schedule in self.config.schedules:
                tasks.start_soon(run_schedule, self.services, schedule)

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
        await self.services.bus.roster.declare(
            declaration.source_of(self.config), declaration.of(self.config)
        )
        for channel in self.channels.values():
            await channel.keep_announced()

    async def _answer_roll(self, _: RollCall) -> NodeStatus:
        return self.status()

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


async def _together(calls: Iterable[Callable[[], Coroutine[None, None, None]]]) -> None:
    async with anyio.create_task_group() as tasks:
        for call in calls:
            tasks.start_soon(call)
