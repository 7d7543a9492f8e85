"""One process of a mesh: its connectors, and the services that every node offers."""

from __future__ import annotations

import os
import secrets
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from agentmesh.agents.oversight import Oversight
from agentmesh.agents.runner import AgentRunner
from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.embedded.server import embedded_server
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.nats.service import ask_service
from agentmesh.channels.runner import ChannelRunner
from agentmesh.client import Client
from agentmesh.config.model import Config
from agentmesh.control.presence import RollCall
from agentmesh.events import Event
from agentmesh.hosting.context import ConnectorContext
from agentmesh.hosting.services import Services
from agentmesh.hosting.store import BusStore
from agentmesh.node import declaration
from agentmesh.node.janitor import Janitor
from agentmesh.redaction import get_logger
from agentmesh.serve import nats_requests
from agentmesh.settings import MeshSettings
from agentmesh.status import ConnectorStatus, NodeStatus, TurnStatus
from agentmesh.tasks import background, every

log = get_logger("agentmesh")

_JANITOR_EVERY = 1.0
_REDECLARE_EVERY = 900.0
_TIME_FOR_LAST_REPLIES = 2.0
_TURNS_IN_STATUS = 200


class Node:
    def __init__(self, config: Config, root: Path, services: Services) -> None:
        self.config = config
        self.services = services
        self.client = Client(services)
        self.id = secrets.token_hex(6)
        #: Where its HTTP listener is, if it has one.
        self.url: str | None = None
        #: Whether it takes messages.
        self.ready = False
        self.agents: dict[str, AgentRunner] = {}
        self.channels: dict[str, ChannelRunner] = {}
        self._root = root
        self._began = time.time()
        self._janitor = Janitor(services, self.id, config.mesh.retention)
        self._oversight = Oversight(services.bus, self.agents)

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
            connectors=(
                *map(self._status_of, self.agents.values()),
                *map(self._status_of, self.channels.values()),
            ),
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
        bus = self.services.bus
        async with AsyncExitStack() as stack:
            if self._needs_http():
                from agentmesh.serve.http import serving

                self.url = await stack.enter_async_context(serving(self))
            await self._declare()
            self._make_runners()
            await stack.enter_async_context(
                bus.signals.serve(["nodes", f"node.{self.id}"], RollCall, self._answer_roll)
            )
            await stack.enter_async_context(self._oversight.running())
            tasks = await stack.enter_async_context(background())
            await self._start(tasks)
            await stack.enter_async_context(
                ask_service(bus.wire, bus.layout, partial(nats_requests.answer, self.client))
            )
            # A round trip, so that the server knows of every subscription before anybody is told.
            await bus.roster.refresh()
            self.ready = True
            try:
                yield
            finally:
                self.ready = False

    async def drain(self, grace: float) -> None:
        """Lets running turns go on for ``grace`` seconds, delivers their replies, and hands the rest back."""
        self.ready = False
        async with anyio.create_task_group() as tasks:
            for agent in self.agents.values():
                tasks.start_soon(agent.reader.drain, grace)
        async with anyio.create_task_group() as tasks:
            for channel in self.channels.values():
                tasks.start_soon(self._drain_channel, channel, min(grace, _TIME_FOR_LAST_REPLIES))

    async def _drain_channel(self, channel: ChannelRunner, grace: float) -> None:
        await channel.reader.settle(grace)
        await channel.reader.drain(grace)

    def _needs_http(self) -> bool:
        connectors = [entry.connector for entry in self.config.agents.values() if entry.connector]
        return self.config.http is not None or any(c.traits.mcp or c.traits.workspace for c in connectors)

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
                is_shared = partial(self._janitor.shared.__contains__, Owner("agent", name))
                self.agents[name] = AgentRunner(
                    services, declaration.agent_card(agent, config.mesh), agent.connector, context, is_shared
                )
        for name, channel in config.channels.items():
            if connector := channel.connector:
                card, options = declaration.channel_card(channel, connector.traits), channel.options
                self.channels[name] = ChannelRunner(services, card, connector, self._context(name), options)

    def _context(self, name: str) -> ConnectorContext:
        store = BusStore(self.services.bus, "connector", name)
        return ConnectorContext(name=name, config=self.config, root=self._root, bus_store=store)

    async def _start(self, tasks: TaskGroup) -> None:
        async with anyio.create_task_group() as starting:
            for agent in self.agents.values():
                starting.start_soon(tasks.start, agent.run)
            for channel in self.channels.values():
                starting.start_soon(tasks.start, channel.run, self.id, self._is_gone)
        tasks.start_soon(every, _JANITOR_EVERY, self._keep_house)
        tasks.start_soon(every, _REDECLARE_EVERY, self._declare)
        if self.config.schedules and (self.agents or self.channels):
            from agentmesh.node.schedules import run_schedule

            for schedule in self.config.schedules:
                tasks.start_soon(run_schedule, self.services, schedule)

    async def _keep_house(self) -> None:
        known = set(self._janitor.shared)
        await self._janitor.round()
        for owner in self._janitor.shared - known:
            if (agent := self.agents.get(owner.name)) and agent.connector.traits.sessions == "local":
                log.warning(
                    "Another process runs %s too, and its type keeps sessions on the local disk. Unless both "
                    "share that folder, a session loses its history whenever it changes process.",
                    owner.name,
                )

    async def _declare(self) -> None:
        await self.services.bus.roster.declare(
            declaration.source_of(self.config), declaration.of(self.config)
        )
        for channel in self.channels.values():
            await channel.keep_announced()

    async def _answer_roll(self, _: RollCall) -> NodeStatus:
        return self.status()

    async def _is_gone(self, node: str) -> bool:
        """True only if the server knows that the node has left. One that is merely silent may come back."""
        bus = self.services.bus
        return await bus.signals.nobody_serves(f"node.{node}", RollCall())

    def _status_of(self, runner: AgentRunner | ChannelRunner) -> ConnectorStatus:
        owner, problem = runner.owner, runner.supervisor.problem
        if isinstance(runner, AgentRunner):
            type, running, standing_by = runner.card.type, len(runner.turns), False
        else:
            type, running, standing_by = self.config.channels[owner.name].type, 0, runner.standing_by
        return ConnectorStatus(
            name=owner.name,
            role=owner.role,
            type=type,
            state="standby" if standing_by else "down" if problem else "up",
            problem="" if standing_by else problem or "",
            running=running,
        )


@asynccontextmanager
async def run_node(
    config: Config, hooks: Sequence[Callable[[Event], None]] = (), *, connectors_in: Path | None = None
) -> AsyncIterator[Node]:
    """``connectors_in`` is a state folder for the connectors alone: a temporary mesh then has their keys."""
    async with AsyncExitStack() as stack:
        root = config.mesh.state_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="agentmesh-"))
        )
        nats = config.nats
        if not nats.url:
            nats = await stack.enter_async_context(
                embedded_server(root, nats, durable=config.mesh.state_dir is not None)
            )
        bus = await stack.enter_async_context(
            open_bus(nats, config.mesh.name, prepare=partial(_provision, config))
        )
        node = Node(config, connectors_in or root, await Services.on(bus))
        node.services.events.hooks.extend(hooks)
        await stack.enter_async_context(node.running())
        yield node


async def _provision(config: Config, bus: Bus) -> None:
    # A program that joins with default settings must not shorten what the mesh keeps, or drop its replicas.
    update = []
    if config.path or not config.nats.url or config.mesh.retention != MeshSettings().retention:
        update.append("max_age")
    if config.nats.replicas > 1:
        update.append("num_replicas")
    await bus.provision(retention=config.mesh.retention, replicas=config.nats.replicas, update=tuple(update))
