"""Keeps one connector running, and knows whether it is."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

import anyio
import attrs

from agentmesh.chains.reporter import Reporter
from agentmesh.config.variables import hide_value
from agentmesh.connector import Connector
from agentmesh.errors import ConfigError, ConnectorError, MeshError, Unavailable, describe, innermost
from agentmesh.events import Event
from agentmesh.hosting.context import ConnectorContext
from agentmesh.redaction import redact
from agentmesh.tasks import Flag, background, is_cancellation

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0


class Supervisor:
    """Starts a connector again whenever it crashes, and tells whether it is up."""

    def __init__(self, connector: Connector, context: ConnectorContext, events: Reporter) -> None:
        self._connector = connector
        self._context = context
        self._events = events
        self._entered = False
        self._crash: BaseException | None = None
        self._reported: str | None = None
        self._changed = Flag()
        #: Set once the connector has started, or has failed to.
        self.tried = anyio.Event()
        self.on_up: Callable[[], None] = lambda: None
        self.on_crash: Callable[[], None] = lambda: None
        context.report = self._report
        _register_secrets(connector)

    @property
    def problem(self) -> str | None:
        """Why it is down."""
        if self._entered:
            return self._reported
        return redact(describe(self._crash)) if self._crash else "it is starting"

    def require_running(self) -> None:
        if not self._entered:
            raise (ConnectorError if _is_lasting(self._crash) else Unavailable)(self.problem or "")

    async def run(self, body: Callable[[], Awaitable[None]]) -> None:
        """Runs the body inside the connector's ``running``, again and again."""
        pause = _FIRST_PAUSE
        async with background() as tasks:
            tasks.start_soon(self._announce_changes)
            while True:
                began = time.monotonic()
                await self._run_once(body)
                if time.monotonic() - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
                await anyio.sleep(_LONGEST_PAUSE if _is_lasting(self._crash) else pause)
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _run_once(self, body: Callable[[], Awaitable[None]]) -> None:
        self._reported = None
        try:
            async with self._connector.running(self._context):
                self._entered, self._crash = True, None
                self._changed.set()
                self.on_up()
                self.tried.set()
                try:
                    await body()
                finally:
                    self._entered = False
                    self.on_crash()
            raise MeshError("it stopped by itself")
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            if is_cancellation(error):
                raise
            self._crash = innermost(error)
            if not isinstance(self._crash, MeshError | OSError):
                self._context.log.exception("%s crashed", self._context.name)
        self._changed.set()
        self.tried.set()

    def _report(self, problem: str | None) -> None:
        was_down, self._reported = self._reported, problem and redact(problem)
        self._changed.set()
        if was_down and not problem:
            self.on_up()

    async def _announce_changes(self) -> None:
        name, log = self._context.name, self._context.log
        announced: str | None = ""
        while True:
            await self._changed.wait(_LONGEST_PAUSE)
            problem = self.problem
            if problem == announced or not (self._entered or self._crash):
                continue
            announced = problem
            if problem:
                log.warning("%s is down: %s", name, problem)
            else:
                log.info("%s is up", name)
            status = "down" if problem else "up"
            await self._events.emit(
                Event(type="connector", time=time.time(), recipient=name, status=status, text=problem or "")
            )


def _is_lasting(crash: BaseException | None) -> bool:
    return isinstance(crash, ConnectorError | ConfigError)


def _register_secrets(connector: Connector) -> None:
    cls: type = type(connector)
    for field in attrs.fields(cls) if attrs.has(cls) else ():
        if field.init and field.repr is False:
            hide_value(getattr(connector, field.name))
