"""The runners of one process: those that its configuration has, and those that a reload has ended."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Container, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.agents.agent import Agent
from agentmesh.agents.oversight import Oversight
from agentmesh.agents.runner import AgentRunner
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.channels.runner import ChannelRunner
from agentmesh.client.door import DoorClient, UsesClient
from agentmesh.config.model import Config
from agentmesh.config.tables import key_path
from agentmesh.errors import BusError
from agentmesh.hosting.context import ConnectorContext
from agentmesh.hosting.store import BusStore
from agentmesh.hosting.supervisor import Supervisor
from agentmesh.node import declaration
from agentmesh.node.removed import RemovedMail
from agentmesh.status import ConnectorStatus
from agentmesh.tasks import background

_TIME_FOR_LAST_REPLIES = 2.0
# After this an agent's new connector starts beside the old one, whose turns may be waiting for it.
_TIME_FOR_SHORT_TURNS = 2.0
_TIME_TO_START = 30.0


class Runners:
    """Starts, replaces and stops a node's agents and channels.

    A turn ends on the connector that it began on. To the mailboxes, an agent's old and new runners are two
    replicas, of which one begins nothing more; so sessions keep their order and no turn runs twice.
    """

    def __init__(self, client: DoorClient, root: Path, node: str, shared: Container[Owner]) -> None:
        self.agents: dict[str, AgentRunner] = {}
        self.channels: dict[str, ChannelRunner] = {}
        #: The runners that were replaced or removed, until their last turns have ended.
        self.leaving: list[AgentRunner] = []
        self.oversight = Oversight(client.services.engine, self._all_agents)
        client.services.stops.running_here = lambda: (turn.message for turn in self.oversight.turns())
        self._client = client
        self._services = client.services
        self._root = root
        self._node = node
        self._shared = shared
        self._removed: dict[Owner, anyio.CancelScope] = {}
        self._url: str | None = None
        self._config: Config
        self._tasks: TaskGroup

    def statuses(self) -> tuple[ConnectorStatus, ...]:
        """Each once. A removed agent is there while it has turns, or they would count as waiting for it."""
        agents = {name: runner.status() for name, runner in self.agents.items()}
        for old in (runner.status() for runner in self.leaving):
            new = agents.get(old.name, attrs.evolve(old, running=0))
            # While it is down, its running turns would go to a fallback.
            state = "up" if old.state == "up" else new.state
            agents[old.name] = attrs.evolve(new, state=state, running=new.running + old.running)
        return (*agents.values(), *(runner.status() for runner in self.channels.values()))

    @asynccontextmanager
    async def running(self, config: Config, url: str | None) -> AsyncIterator[None]:
        self._config, self._url = config, url
        async with self.oversight.running(), background() as self._tasks:
            await self.oversight.answer_for(_run_here(config, "agent"))
            for name in _run_here(config, "agent"):
                self._start_agent(name)
            for name in _run_here(config, "channel"):
                self._start_channel(name)
            await self._settled([*self.agents.values(), *self.channels.values()])
            yield
            await _together(runner.stop for runner in [*self._all_agents(), *self.channels.values()])

    async def drain(self, grace: float) -> None:
        await _together(partial(agent.drain, grace) for agent in self._all_agents())
        grace = min(grace, _TIME_FOR_LAST_REPLIES)
        await _together(partial(channel.drain, grace) for channel in self.channels.values())

    async def take(self, config: Config, restarts: Collection[str]) -> None:
        """Brings the runners in line with a new configuration. ``restarts`` names tables."""
        # Their own node may be down, and would then never see that they were removed.
        for owner in _run_elsewhere(self._config) - _run_elsewhere(config):
            self._look_after_mail(owner)
        self._config = config
        agents, channels = _run_here(config, "agent"), _run_here(config, "channel")
        ending_agents = [n for n in self.agents if n not in agents or key_path("agents", n) in restarts]
        ending = [n for n in self.channels if n not in channels or key_path("channels", n) in restarts]
        new_agents = [name for name in agents if name in ending_agents or name not in self.agents]
        new_channels = [name for name in channels if name not in self.channels]
        for name in self.agents.keys() - ending_agents:
            entry = config.agents[name]
            self.agents[name].reconfigure(config, declaration.agent_card(entry, config.mesh))
        for name in self.channels.keys() - ending:
            self.channels[name].reconfigure(config, declaration.channel_card(config.channels[name]))
        async with anyio.create_task_group() as steps:
            for name in dict.fromkeys([*ending_agents, *new_agents]):
                steps.start_soon(self._replace_agent, name)
            for name in self.channels.keys() - ending:
                steps.start_soon(self.channels[name].announce_change)
            # A new channel may want the port or the bot of one that ends.
            await _together(partial(self._replace_channel, name) for name in ending)
            for name in new_channels:
                self._start_channel(name)
        with anyio.move_on_after(_TIME_TO_START):
            await self._settled(self.agents[name] for name in new_agents)
            await self._settled(self.channels[n] for n in (*ending, *new_channels) if n in channels)

    def _all_agents(self) -> list[AgentRunner]:
        return [*self.agents.values(), *self.leaving]

    async def _replace_agent(self, name: str) -> None:
        is_wanted = name in _run_here(self._config, "agent")
        if old := self.agents.pop(name, None):
            self.leaving.append(old)
            gone = anyio.Event()
            self._tasks.start_soon(self._see_off, old, gone)
            with anyio.move_on_after(_TIME_FOR_SHORT_TURNS if is_wanted or not old.turns else 0):
                await gone.wait()
        if not is_wanted:
            self._look_after_mail(Owner("agent", name))
            return
        await self._answer_for_all()
        runner = self._start_agent(name, is_patient=True)
        for earlier in self.leaving:
            if earlier.agent.card.name == name:
                runner.take_over_from(earlier)

    async def _see_off(self, runner: AgentRunner, gone: anyio.Event) -> None:
        with suppress(BusError):
            await runner.finish()
        await runner.stop()
        self.leaving.remove(runner)
        name, roster = runner.agent.card.name, self._services.bus.roster
        if all(other.agent.card.name != name for other in self._all_agents()):
            roster.let_go(name)
        await self._answer_for_all()
        gone.set()

    async def _answer_for_all(self) -> None:
        leaving = (runner.agent.card.name for runner in self.leaving)
        await self.oversight.answer_for({*_run_here(self._config, "agent"), *leaving})

    async def _replace_channel(self, name: str) -> None:
        old, is_wanted = self.channels[name], name in _run_here(self._config, "channel")
        returns = old.owner in self._services.bus.roster.declared
        # A chat's replies wait for its next connector. Those of an API go out on the request that asked.
        if not returns or isinstance(old.connector, UsesClient):
            await old.finish_chains(self._config.mesh.shutdown_grace, returns=returns)
        with suppress(BusError):
            await (old.reader.drain if is_wanted else old.drain)(_TIME_FOR_LAST_REPLIES)
        await old.stop()
        if is_wanted:
            self._start_channel(name)
        else:
            del self.channels[name]
            self._look_after_mail(old.owner)

    def _start_agent(self, name: str, *, is_patient: bool = False) -> AgentRunner:
        services, entry, owner = self._services, self._config.agents[name], Owner("agent", name)
        assert entry.connector
        context = self._context(owner)
        context.options, context.token, context.url = entry.options, services.tokens.issue(name), self._url
        agent = Agent(
            card=declaration.agent_card(entry, self._config.mesh),
            connector=entry.connector,
            context=context,
            services=services,
            supervisor=Supervisor(entry.connector, context, services.events),
            is_shared=partial(self._shared.__contains__, owner),
        )
        runner = self.agents[name] = AgentRunner(agent, is_patient=is_patient)
        self._start(owner, runner)
        return runner

    def _start_channel(self, name: str) -> None:
        entry, owner = self._config.channels[name], Owner("channel", name)
        assert entry.connector
        if isinstance(entry.connector, UsesClient):
            entry.connector.client = self._client
        card, context = declaration.channel_card(entry), self._context(owner)
        runner = ChannelRunner(self._services, card, entry.connector, context, entry.options, self._node)
        self.channels[name] = runner
        self._start(owner, runner)

    def _start(self, owner: Owner, runner: AgentRunner | ChannelRunner) -> None:
        self._leave_mail_alone(owner)
        self._tasks.start_soon(runner.run)

    def _context(self, owner: Owner) -> ConnectorContext:
        store = BusStore(self._services.bus, "connector", owner.name)
        return ConnectorContext(name=owner.name, config=self._config, root=self._root, bus_store=store)

    def _leave_mail_alone(self, owner: Owner) -> None:
        if watch := self._removed.pop(owner, None):
            watch.cancel()

    def _look_after_mail(self, owner: Owner) -> None:
        self._leave_mail_alone(owner)
        # By then, the last chain that could write to it has expired.
        scope = anyio.CancelScope(deadline=anyio.current_time() + self._config.mesh.retention)
        self._removed[owner] = scope

        async def run() -> None:
            with scope:
                await RemovedMail(self._services, owner, self._node).run()

        self._tasks.start_soon(run)

    @staticmethod
    async def _settled(runners: Iterable[AgentRunner | ChannelRunner]) -> None:
        for runner in runners:
            await runner.settled.wait()


def _run_here(config: Config, role: str) -> list[str]:
    entries = config.agents if role == "agent" else config.channels
    return [name for name, entry in entries.items() if entry.connector]


def _run_elsewhere(config: Config) -> set[Owner]:
    agents = {Owner("agent", name) for name, entry in config.agents.items() if not entry.connector}
    return agents | {Owner("channel", name) for name, entry in config.channels.items() if not entry.connector}


async def _together(calls: Iterable[Callable[[], Coroutine[None, None, None]]]) -> None:
    async with anyio.create_task_group() as tasks:
        for call in calls:
            tasks.start_soon(call)
