"""A gateway that stays within reach: it reconnects, and gives each run its own events."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio

from agentmesh.connector import ConnectorError, Context, Unavailable
from agentmesh_openclaw.connection import Connection, ConnectionLost
from agentmesh_openclaw.endpoint import Endpoint
from agentmesh_openclaw.frames import Frame, text_at
from agentmesh_openclaw.handshake import HandshakeError

Listener = Callable[[str, Frame], Awaitable[None]]

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 15.0
_ABORT_SECONDS = 5
#: Where an event says what it is about, if not in ``runId``.
_SUBJECTS = {
    "question.resolved": ("id",),
    "exec.approval.resolved": ("id",),
    "exec.approval.requested": ("request", "runId"),
}


class Gateway:
    """The lasting link to a gateway, which outlives any one connection."""

    def __init__(self, endpoint: Endpoint, context: Context, report: Callable[[str | None], None]) -> None:
        """``report`` is told why the gateway is out of reach, and None once it is back."""
        self._endpoint = endpoint
        self._report = report
        self._context = context
        self._connection: Connection | None = None
        #: Why the last attempt to connect failed.
        self._problem: HandshakeError | None = None
        self._stopped = False
        self._changed = anyio.Event()
        self._listeners: dict[str, Listener] = {}
        #: The session of each run that the gateway has yet to be told to abort.
        self._unwanted: dict[str, str] = {}

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Enters once the first attempt has settled. Raises ``ConnectorError`` for what won't heal."""
        await self._connect()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_connected)
                yield
                tasks.cancel_scope.cancel()
        finally:
            self._stopped = True
            self._announce()

    async def connection(self, *, patient: bool = False) -> Connection:
        """The open connection. Unless ``patient``, raises ``Unavailable`` once reconnecting has failed."""
        while self._connection is None or self._connection.closed:
            if self._problem and not self._problem.heals:
                raise ConnectorError(str(self._problem))
            if self._stopped or (self._problem and not patient):
                raise Unavailable(str(self._problem or "The connection to OpenClaw is closed."))
            await self._changed.wait()
        return self._connection

    @property
    def open_connection(self) -> Connection | None:
        return None if self._connection is None or self._connection.closed else self._connection

    @contextmanager
    def listening(self, subject: str, listener: Listener) -> Iterator[None]:
        """``subject`` is the id of a run, a question or an approval."""
        self._listeners[subject] = listener
        try:
            yield
        finally:
            del self._listeners[subject]

    @contextmanager
    def until_resolved(self, request_id: str) -> Iterator[None]:
        """Cancels the block when a question or an approval expires, or the gateway's owner answers it."""

        async def on_resolved(name: str, event: Frame) -> None:
            scope.cancel()

        with anyio.CancelScope() as scope, self.listening(request_id, on_resolved):
            yield

    async def insist(self, method: str, params: Frame) -> Frame:
        """A call that outwaits a lost socket. It may arrive twice."""
        while True:
            with suppress(ConnectionLost, Unavailable):
                return await (await self.connection(patient=True)).call(method, params)
            await anyio.sleep(_FIRST_DELAY)

    async def abort(self, session_key: str, run_ids: Iterable[str]) -> None:
        """Ends runs: now, or else on the next connection. Works while being cancelled."""
        self._unwanted.update(dict.fromkeys(run_ids, session_key))
        if self._connection is not None:
            with anyio.move_on_after(_ABORT_SECONDS, shield=True):
                await self._abort_unwanted(self._connection)

    async def _abort_unwanted(self, connection: Connection) -> None:
        with suppress(ConnectionLost, Unavailable):
            for run_id, session_key in list(self._unwanted.items()):
                await connection.call("chat.abort", {"sessionKey": session_key, "runId": run_id})
                self._unwanted.pop(run_id, None)

    async def _keep_connected(self) -> None:
        delay = _FIRST_DELAY
        while True:
            if connection := self._connection:
                since = anyio.current_time()
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._abort_unwanted, connection)
                    await connection.read(self._dispatch)
                self._connection = None
                self._context.log.info("The connection to OpenClaw was lost; reconnecting")
                # A gateway that hangs up straight after each handshake gets the backoff too.
                if anyio.current_time() - since > _LONGEST_DELAY:
                    delay = _FIRST_DELAY
            await anyio.sleep(delay * random.uniform(0.75, 1))
            delay = min(2 * delay, _LONGEST_DELAY)
            await self._connect()

    async def _connect(self) -> None:
        before = self._problem
        try:
            self._connection, self._problem = await self._endpoint.connect(), None
        except HandshakeError as problem:
            self._problem = problem
            if not problem.heals:
                raise ConnectorError(str(problem)) from None
        finally:
            self._announce()
        if str(self._problem) != str(before):
            self._report(str(self._problem) if self._problem else None)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _dispatch(self, event: Frame) -> None:
        # Every client is sent every session's events. Only those of our own runs go further.
        name = text_at(event, "event")
        subject = text_at(event, "payload", *_SUBJECTS.get(name, ("runId",)))
        if listener := self._listeners.get(subject):
            await listener(name, event["payload"])
