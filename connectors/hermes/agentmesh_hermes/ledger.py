"""What a Hermes on this machine spends, read from the running totals in its state.db.

Its protocols tell less: nothing of a cancelled turn, a subagent or a compaction, and no cost.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from pathlib import Path

import anyio

from agentmesh.connector import Refused, Turn, UsageError, background
from agentmesh_hermes.database import Database, Row

_INTERVAL = 1.0
_LAST_READING = 10.0
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# A subagent has a session of its own, and so may what follows a compaction.
# A session that has spent nothing gives a row of nulls, and an unknown one gives none.
_TOTALS = """
    WITH RECURSIVE family(id) AS (
        SELECT id FROM sessions WHERE id = ?
        UNION SELECT sessions.id FROM sessions JOIN family ON parent_session_id = family.id
    )
    SELECT model, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
        sum(cache_read_tokens) AS cache_read_tokens, sum(cache_write_tokens) AS cache_write_tokens,
        sum(estimated_cost_usd) AS cost, max(cost_status IS 'included') AS is_free
    FROM family LEFT JOIN session_model_usage ON session_id = family.id GROUP BY model
"""
_IS_IN_TOOLS = """
    SELECT role = 'tool' OR tool_calls IS NOT NULL AS yes
    FROM messages WHERE session_id = ? ORDER BY id DESC LIMIT 1
"""


class Ledger:
    """The totals of one session, as far as they have been reported to one turn."""

    def __init__(self, database: Database, home: Path, turn: Turn, session: Callable[[], str | None]) -> None:
        """``session`` gives None until Hermes has made a new one."""
        self._database, self._home, self._turn, self._session = database, home, turn, session
        #: By model. None if the totals before the turn are not known.
        self._reported: dict[str, Row] | None = {}

    async def begin(self) -> bool:
        """Notes where the totals stand before the turn. Says whether the session is in the file."""
        rows = await self._read(_TOTALS)
        self._reported = None if rows is None else _by_model(rows)
        return bool(rows)

    @asynccontextmanager
    async def counting(self) -> AsyncIterator[None]:
        """Reports what is spent meanwhile, however the body ends. ``Refused`` ends it at a budget."""
        try:
            async with background() as tasks:
                tasks.start_soon(self._follow)
                yield
        finally:
            with anyio.move_on_after(_LAST_READING, shield=True), suppress(Refused):
                await self._report()

    async def _follow(self) -> None:
        while True:
            await anyio.sleep(_INTERVAL)
            # A final answer has been paid for, so a budget stops only a turn that goes on.
            if await self._read(_IS_IN_TOOLS) == [{"yes": True}]:
                await self._report()

    async def _report(self) -> None:
        if self._reported is None:
            return
        refusal = None
        for model, row in _by_model(await self._read(_TOTALS) or []).items():
            before, self._reported[model] = self._reported.get(model, {}), row
            try:
                await self._spend(row, before)
            except Refused as error:
                refusal = error
            except UsageError:
                pass  # A total has fallen: a session was deleted, so this model's share is not known.
        if refusal:
            raise refusal

    async def _spend(self, row: Row, before: Row) -> None:
        fresh, output, read, written = (row[name] - before.get(name, 0) for name in _COUNTS)
        if not (fresh or output or read or written):
            return
        cost = round(Decimal(row["cost"]) - Decimal(before.get("cost", 0)), 9)
        await self._turn.spend(
            input_tokens=fresh + read + written,
            output_tokens=output,
            cached_tokens=read,
            cache_write_tokens=written,
            # Hermes stores an unknown price as 0.
            cost=cost if cost or row["is_free"] else None,
            model=row["model"],
        )

    async def _read(self, query: str) -> list[Row] | None:
        session = self._session()
        return await self._database.read(self._home, query, session) if session else None


def _by_model(rows: list[Row]) -> dict[str, Row]:
    return {row["model"]: row for row in rows if row["model"] is not None}
