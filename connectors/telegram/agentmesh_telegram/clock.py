"""The source of every wait, so that tests can live through minutes in a moment."""

from __future__ import annotations

import anyio


class Clock:
    def now(self) -> float:
        return anyio.current_time()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)
