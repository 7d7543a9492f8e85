"""Removes the cursors that have been unused for ``retention``, where no session can tell."""

from __future__ import annotations

import math
import time

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.forgotten import TRUSTED_FOR
from agentmesh.bus.mail.mailboxes import Cursor
from agentmesh.bus.records.table import Row
from agentmesh.hosting.store import BusStore
from agentmesh.routing.fresh_starts import first_life_if_forgotten

_CURSORS_IN_A_ROUND = 500
_LONGEST_BETWEEN_PASSES = 86_400.0


class Forgetter:
    """Walks the cursors, oldest write first, and now and then starts over for those that it had to keep."""

    def __init__(self, bus: Bus, retention: float) -> None:
        self._bus = bus
        self._mailboxes = bus.mailboxes
        self._retention = retention
        self._position = 0
        self._start_over_at = math.inf
        #: By ``Owner.key``: the numbers stored for its removed cursors, each with since when we know it. Of
        #: those that every process has had time to read, only the last is kept.
        self._covered: dict[str, list[tuple[int, float]]] = {}

    async def round(self) -> bool:
        """Returns whether it has caught up."""
        for _ in range(_CURSORS_IN_A_ROUND):
            row = await self._mailboxes.cursors.written_after(self._position)
            if row is None or time.time() - row.time < self._retention:
                if time.monotonic() < self._start_over_at:
                    return True
                self._position, self._start_over_at = 0, math.inf
                return False
            if not (row.record and await self._forget(row, row.record)):
                self._start_over_in(min(max(self._retention, TRUSTED_FOR), _LONGEST_BETWEEN_PASSES))
            self._position = row.revision
        return False

    async def _forget(self, row: Row[Cursor], cursor: Cursor) -> bool:
        session, first_life = cursor.session, None
        if session:
            first_life = first_life_if_forgotten(session, time.time() - row.time, reset=bool(cursor.resets))
            if first_life is None or not await self._is_covered(row.key.rpartition(".")[0], first_life):
                return False
        elif cursor.resets:
            return False
        # Mail that is still stored would be run again.
        if await self._mailboxes.last_seq(row.key):
            return False
        # This removes nothing if the cursor has been written since, and a write from memory fails after it.
        if await self._mailboxes.cursors.remove(row.revision) and session and first_life:
            await BusStore(self._bus, "session", session.key_of(session.life)).clear()
        return True

    async def _is_covered(self, owner: str, first_life: int) -> bool:
        """Whether every process would give this agent's unknown sessions a life that suits this one."""
        numbers = self._covered.setdefault(owner, [])
        if not numbers or 0 < numbers[-1][0] < first_life:
            numbers.append((await self._mailboxes.forgotten.cover(owner, first_life), time.monotonic()))
        settled = time.monotonic() - TRUSTED_FOR
        while len(numbers) > 1 and numbers[1][1] < settled:
            del numbers[0]
        number, since = numbers[0]
        if (number == 0) != (first_life == 0):
            return False
        if since < settled and number >= first_life:
            return True
        self._start_over_in(TRUSTED_FOR)
        return False

    def _start_over_in(self, seconds: float) -> None:
        self._start_over_at = min(self._start_over_at, time.monotonic() + seconds)
