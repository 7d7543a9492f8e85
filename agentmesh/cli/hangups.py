"""SIGHUP, which asks ``up`` to reload, and is also how a terminal says that it has closed."""

from __future__ import annotations

import asyncio
import os
import signal

import anyio

from agentmesh.redaction import get_logger
from agentmesh.tasks import Flag

log = get_logger("agentmesh")

# Some terminals send the signal first, and close a moment later.
_TIME_TO_CLOSE = 0.5


class Hangups:
    """Takes the signal over, and tells its two meanings apart by whether the terminal is still there."""

    def __init__(self) -> None:
        #: Set when a reload is asked for.
        self.reload = Flag()
        self._arrived = Flag()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._had_terminal = _has_terminal()
        self._is_under_nohup = signal.signal(signal.SIGHUP, self._receive) is signal.SIG_IGN

    async def watch(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            if not await self._arrived.wait(3600):
                continue
            if self._had_terminal:
                await anyio.sleep(_TIME_TO_CLOSE)
                # The shell and the system each send one.
                await self._arrived.wait(0)
            if self._had_terminal and not _has_terminal():
                self._had_terminal = False
                log.info("The terminal has closed.")
                if not self._is_under_nohup:
                    signal.raise_signal(signal.SIGTERM)
            else:
                self.reload.set()

    def _receive(self, *_: object) -> None:
        if self._loop is None:
            self._arrived.set()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._arrived.set)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
