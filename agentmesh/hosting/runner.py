"""The life of one connector in one process."""

from __future__ import annotations

from abc import ABC, abstractmethod

import anyio
from anyio.abc import TaskGroup, TaskStatus

from agentmesh.status import ConnectorStatus


class Runner(ABC):
    """Runs one agent or channel from ``start`` to ``stop``, once, whatever the others do."""

    def __init__(self) -> None:
        self._scope = anyio.CancelScope()
        self._stopped = anyio.Event()

    async def start(self, tasks: TaskGroup) -> None:
        """Returns once the connector is up, has failed to start, or stands by."""

        async def run(*, task_status: TaskStatus[None]) -> None:
            try:
                with self._scope:
                    await self._run(task_status)
            finally:
                self._stopped.set()

        await tasks.start(run)

    async def stop(self) -> None:
        """Closes the connector. What ``drain`` has not finished or handed back is cut off."""
        self._scope.cancel()
        await self._stopped.wait()

    @abstractmethod
    async def drain(self, grace: float) -> None:
        """Begins nothing more, lets running work go on for ``grace`` seconds, and hands the rest back."""

    @abstractmethod
    def status(self) -> ConnectorStatus: ...

    @abstractmethod
    async def _run(self, task_status: TaskStatus[None]) -> None: ...
