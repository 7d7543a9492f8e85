"""The sessions that stay loaded between turns. Each costs Hermes a worker process."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh_hermes.ws.server import Server
from agentmesh_hermes.ws.session import Session


@attrs.define
class _Resting:
    """A session that is kept open between turns."""

    session: Session
    scope: anyio.CancelScope
    done: anyio.Event = attrs.Factory(anyio.Event)
    wanted: bool = False


class Pool:
    """The open sessions. One that has been idle for too long, or is one too many, is closed."""

    def __init__(
        self, server: Server, log: logging.Logger, tasks: TaskGroup, *, idle_close: float, max_idle: int
    ) -> None:
        self._server, self._log, self._tasks = server, log, tasks
        self._idle_close, self._max_idle = idle_close, max_idle
        #: The longest idle comes first.
        self._resting: dict[str, _Resting] = {}

    @asynccontextmanager
    async def session(self, key: str) -> AsyncIterator[Session]:
        session = await self._wake(key)
        try:
            yield session
        finally:
            if self._tasks.cancel_scope.cancel_called:
                await session.close()
            else:
                self._put_to_rest(key, session)

    async def _wake(self, key: str) -> Session:
        resting = self._resting.pop(key, None)
        if resting is None:
            return Session(self._server, self._log)
        resting.wanted = True
        resting.scope.cancel()
        with anyio.CancelScope(shield=True):
            await resting.done.wait()
        return resting.session

    def _put_to_rest(self, key: str, session: Session) -> None:
        scope = anyio.CancelScope(deadline=anyio.current_time() + self._idle_close)
        self._resting[key] = resting = _Resting(session, scope)
        self._tasks.start_soon(self._rest, key, resting)
        for surplus in list(self._resting.values())[::-1][self._max_idle :]:
            surplus.scope.cancel()

    async def _rest(self, key: str, resting: _Resting) -> None:
        try:
            with resting.scope:
                await resting.session.rest()
        finally:
            if not resting.wanted:
                await resting.session.close()
            if self._resting.get(key) is resting:
                del self._resting[key]
            resting.done.set()
