"""Runs a mesh: reads its configuration, builds a node, and adds the front doors."""

from __future__ import annotations

import asyncio
import inspect
import multiprocessing
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar, overload

import anyio
import attrs

from agentmesh import values
from agentmesh.builtin.python import Python
from agentmesh.bus.nats.service import ask_service
from agentmesh.client.client import Client, Id
from agentmesh.client.connect import Nats, nats_settings
from agentmesh.config import build, check_config, check_name, load_config
from agentmesh.config.discovery import type_of
from agentmesh.config.loader import Overrides
from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.connector import AgentConnector, ChannelConnector
from agentmesh.errors import ConfigError, UsageError, describe
from agentmesh.events import Event
from agentmesh.node.node import Node, open_node
from agentmesh.node.tracing import tracing
from agentmesh.redaction import get_logger
from agentmesh.result import Result
from agentmesh.serve import nats_requests
from agentmesh.settings import (
    AgentOptions,
    ChannelOptions,
    HttpSettings,
    MeshSettings,
    Route,
    Schedule,
)

log = get_logger("agentmesh")

Handler = TypeVar("Handler", bound=Callable[..., Any])

# Enough to hand running turns back, so that the next process need not wait for their locks.
_TIME_TO_HAND_BACK = 5.0


class Mesh(Client):
    """Runs agents and channels while inside ``async with``, or from ``start`` to ``stop``.

    The keywords are those of ``[mesh]``. ``nats`` is a URL, a list of them, or the keys of ``[nats]``.
    With neither ``nats`` nor ``state_dir``, the state is temporary.
    """

    def __init__(
        self,
        *,
        nats: Nats = None,
        http: Mapping[str, Any] | None = None,
        routes: Sequence[Mapping[str, Any]] = (),
        schedules: Sequence[Mapping[str, Any]] = (),
        identities: Mapping[str, Sequence[str]] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._config = Config(
            mesh=build(MeshSettings, settings, "mesh"),
            nats=nats_settings(nats),
            http=None if http is None else build(HttpSettings, http, "http"),
            routes=tuple(build(Route, route, "routes") for route in routes),
            schedules=tuple(build(Schedule, schedule, "schedules") for schedule in schedules),
            identities={name: values.strings(ids) for name, ids in (identities or {}).items()},
        )
        self._hooks: list[Callable[[Event], None]] = []
        self._node: Node | None = None
        self._running: AbstractAsyncContextManager[Node] | None = None
        #: After ``start``: the task that is inside ``async with``, and what tells it to leave.
        self._started: tuple[asyncio.Task[None], asyncio.Event] | None = None

    @classmethod
    def from_toml(
        cls,
        path: str | PathLike[str],
        *,
        only: Collection[str] | None = None,
        replace: Mapping[str, Callable[..., Any] | AgentConnector | ChannelConnector] | None = None,
        **settings: Any,
    ) -> Self:
        """With ``only``, this process runs just those connectors, and needs just their secrets.

        ``replace`` has stand-ins by name: functions, or connectors. The other keywords are ``nats`` and those
        of ``[mesh]``, and win over the file's.
        """
        stand_ins = {name: _stand_in(name, given) for name, given in (replace or {}).items()}
        nats = {"nats": nats_settings(settings.pop("nats"))} if "nats" in settings else {}
        checked = build(MeshSettings, settings, "mesh")
        overrides = Overrides(stand_ins, {key: getattr(checked, key) for key in settings}, **nats)
        mesh = cls()
        mesh._config = load_config(Path(path), only=only, overrides=overrides)
        return mesh

    def add(self, name: str, connector: AgentConnector | ChannelConnector, **options: Any) -> None:
        """The keywords are the keys that every agent, or every channel, takes in mesh.toml."""
        config = self._config
        if self._running:
            raise UsageError(f"Add {name!r} before the mesh starts.")
        if not isinstance(connector, AgentConnector | ChannelConnector):
            raise UsageError(f"{name!r} must be a connector. For a function, use @mesh.agent({name!r}).")
        where = f"{'agents' if isinstance(connector, AgentConnector) else 'channels'}.{name}"
        check_name(name, where)
        if name in config.agents or name in config.channels:
            raise ConfigError(f"{where}: the mesh already has a connector of this name.")
        if isinstance(connector, AgentConnector):
            agent = AgentEntry(
                name=name,
                type=type_of(connector),
                options=build(AgentOptions, options, where),
                connector=connector,
            )
            if agent.options.enabled:
                self._config = attrs.evolve(config, agents={**config.agents, name: agent})
        else:
            channel = ChannelEntry(
                name=name,
                type=type_of(connector),
                options=build(ChannelOptions, options, where),
                connector=connector,
            )
            if channel.options.enabled:
                self._config = attrs.evolve(config, channels={**config.channels, name: channel})

    @overload
    def agent(self, name: str, **options: Any) -> Callable[[Handler], Handler]: ...

    @overload
    def agent(self, name: Handler, **options: Any) -> Handler: ...

    def agent(self, name: str | Callable[..., Any], **options: Any) -> Any:
        """Adds the decorated function as an agent. A plain ``def`` runs in a thread.

        Bare, it takes the function's name, and the first line of its docstring as the description.
        """
        if isinstance(name, str):

            def register(handler: Handler) -> Handler:
                self.add(name, Python(handler=handler), **options)
                return handler

            return register
        if not inspect.isroutine(name) or not name.__name__.isidentifier():
            raise UsageError('@mesh.agent needs a name, as in @mesh.agent("poet").')
        description = (inspect.getdoc(name) or "").partition("\n")[0]
        return self.agent(name.__name__, **{"description": description, **options})(name)

    def on_event(self, hook: Callable[[Event], None]) -> Callable[[Event], None]:
        """Calls the hook with each event that this process makes. It must not block."""
        if inspect.iscoroutinefunction(hook):
            raise UsageError("An event hook must be a plain def. To await things, iterate over events().")
        (self._node.hooks if self._node else self._hooks).append(hook)
        return hook

    def run(self, agent: str, text: str, **keywords: Any) -> Result:
        """For a script: starts the mesh, waits for one ``ask`` with no ``await``, and stops the mesh."""
        from agentmesh import sync

        with sync.connect(self) as client:
            return client.ask(agent, text, **keywords)

    async def start(self) -> Self:
        """Runs the mesh in a task of its own, until any task calls ``stop()``."""
        if self._running or (self._started and not self._started[0].done()):
            raise UsageError("The mesh is running already.")
        ready, leave = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def stay() -> None:
            try:
                async with self:
                    ready.set_result(None)
                    await leave.wait()
            except Exception as error:
                if ready.done():
                    log.error("The mesh has stopped: %s", describe(error))
                raise

        task = asyncio.create_task(stay())
        self._started = task, leave
        try:
            await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            self._started = None
            task.result()
        return self

    async def stop(
        self,
        chain: str | None = None,
        *,
        channel: str | None = None,
        account: str | None = None,
        peer: Id | None = None,
        group: Id | None = None,
        thread: Id | None = None,
        everything: bool = False,
    ) -> int:
        """With no arguments, undoes ``start``. Otherwise, and inside ``async with``, it stops chains."""
        origin = {"channel": channel, "account": account, "peer": peer, "group": group, "thread": thread}
        given: dict[str, Any] = {key: value for key, value in origin.items() if value is not None}
        if self._started is None or chain is not None or given or everything:
            return await super().stop(chain, everything=everything, **given)
        task, leave = self._started
        leave.set()
        await asyncio.shield(task)
        return 0

    async def __aenter__(self) -> Self:
        if self._running:
            raise UsageError("The mesh is running already.")
        if self._started and self._started[0].done():
            self._started = None
        check_config(self._config)
        if self._is_temporary and multiprocessing.parent_process():
            log.warning(
                "This worker process has a mesh of its own, so no other worker sees its sessions and chains. "
                "For several workers, run `agentmesh up` once, and use agentmesh.connect() in each."
            )
        running = run_mesh(self._config, self._hooks)
        self._node = await running.__aenter__()
        self._running, self._connected = running, self._node.services
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        """Running turns get ``shutdown_grace`` to finish; none after an error or on temporary state."""
        running, node, config = self._running, self._node, self._config
        assert running is not None and node is not None
        try:
            try:
                if error is None and not self._is_temporary:
                    await node.drain(config.mesh.shutdown_grace)
            except BaseException as interruption:
                kind, error, traceback = type(interruption), interruption, interruption.__traceback__
                raise
            finally:
                with anyio.move_on_after(_TIME_TO_HAND_BACK, shield=True):
                    await node.drain(0)
        finally:
            try:
                await running.__aexit__(kind, error, traceback)
            finally:
                self._running = self._node = self._connected = None
        return None

    @property
    def _is_temporary(self) -> bool:
        return self._config.mesh.state_dir is None and not self._config.nats.url


@asynccontextmanager
async def run_mesh(
    config: Config, hooks: Sequence[Callable[[Event], None]] = (), *, connectors_in: Path | None = None
) -> AsyncIterator[Node]:
    """Runs a node with its front doors. ``connectors_in`` is as for ``open_node``."""
    async with open_node(config, connectors_in=connectors_in) as node, AsyncExitStack() as stack:
        bus, client = node.services.bus, node.client
        node.hooks.extend(hooks)
        await stack.enter_async_context(tracing(node))
        # The listener comes first, since agents are told its address.
        if _needs_http(config):
            from agentmesh.serve.http import serving

            node.url = await stack.enter_async_context(serving(client, node))
        await stack.enter_async_context(node.running())
        await stack.enter_async_context(
            ask_service(bus.wire, bus.layout, partial(nats_requests.answer, client))
        )
        # A round trip, so that the server knows of every subscription before anybody is told.
        await bus.roster.refresh()
        node.ready = True
        try:
            yield node
        finally:
            node.ready = False


def _stand_in(name: str, given: object) -> AgentConnector | ChannelConnector:
    if isinstance(given, AgentConnector | ChannelConnector):
        return given
    if not callable(given) or isinstance(given, type):
        raise UsageError(f"replace: {name!r} must be a function or a connector, not {given!r:.80}.")
    return Python(handler=given)


def _needs_http(config: Config) -> bool:
    connectors = [entry.connector for entry in config.agents.values() if entry.connector]
    return config.http is not None or any(c.traits.mcp or c.traits.workspace for c in connectors)
