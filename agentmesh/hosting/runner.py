"""The life of one connector in one process."""

from __future__ import annotations

from abc import ABC, abstractmethod

import anyio

from agentmesh.status import ConnectorStatus


class Runner(ABC):
    """Runs one agent or channel from ``run`` to ``stop``, once, whatever the others do."""

    def __init__(self) -> None:
        #: Set once the connector is up, has failed to start, or stands by.
        self.settled = anyio.Event()
        self._scope = anyio.CancelScope()
        self._stopped = anyio.Event()

    async def run(self) -> None:
        try:
            with self._scope:
                await self._run()
        finally:
            self._stopped.set()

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
    async def _run(self) -> None: ...
