"""How long a turn may go on."""

from __future__ import annotations

import math
import time

from agentmesh.values import duration_text


class Clock:
    """Counts a turn's time at work. It stands still while the turn waits for an agent or a person."""

    def __init__(self, timeout: float, idle_timeout: float) -> None:
        self._timeout = timeout
        self._idle_timeout = idle_timeout
        self._began = self._last_sign = time.monotonic()
        self._stopped_at: float | None = None

    @property
    def left(self) -> float:
        if self._stopped_at is not None:
            return math.inf
        return min(self._began + self._timeout, self._last_sign + self._idle_timeout) - time.monotonic()

    @property
    def complaint(self) -> str:
        """Which limit runs out first."""
        if self._last_sign + self._idle_timeout < self._began + self._timeout:
            return f"no sign of work within its idle_timeout of {duration_text(self._idle_timeout)}."
        return f"no answer within its timeout of {duration_text(self._timeout)}."

    def note_work(self) -> None:
        self._last_sign = time.monotonic()

    def stop(self) -> None:
        self._stopped_at = self._stopped_at or time.monotonic()

    def resume(self) -> None:
        if self._stopped_at is not None:
            self.note_work()
            self._began += self._last_sign - self._stopped_at
            self._stopped_at = None
