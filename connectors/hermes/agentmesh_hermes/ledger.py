"""What a Hermes on this machine spends, read from the running totals in its state.db.

Its protocols tell less: nothing of a cancelled turn, a subagent or a compaction, and no cost.
"""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import anyio

from agentmesh.connector import Refused, Turn, UsageError, background

_INTERVAL = 1.0
_LAST_READING = 10.0
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
# A subagent has a session of its own, and so may what follows a compaction.
_TOTALS = """
    WITH RECURSIVE family(id) AS (
        SELECT ? UNION SELECT sessions.id FROM sessions JOIN family ON parent_session_id = family.id
    )
    SELECT model, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
        sum(cache_read_tokens) AS cache_read_tokens, sum(cache_write_tokens) AS cache_write_tokens,
        sum(estimated_cost_usd) AS cost, max(cost_status IS 'included') AS is_free
    FROM session_model_usage WHERE session_id IN family GROUP BY model
"""
_SESSION = "SELECT id FROM sessions LEFT JOIN session_model_usage ON session_id = id WHERE id = ? LIMIT 1"
_IS_IN_TOOLS = """
    SELECT role = 'tool' OR tool_calls IS NOT NULL AS yes
    FROM messages WHERE session_id = ? ORDER BY id DESC LIMIT 1
"""

Row = dict[str, Any]


class Ledger:
    """The totals of one session, as far as they have been reported to one turn."""

    def __init__(self, home: Path, turn: Turn, session: Callable[[], str | None]) -> None:
        """``session`` gives None until Hermes has made a new one."""
        self._file, self._turn, self._session = home.absolute() / "state.db", turn, session
        #: By model. None if the totals before the turn are not known.
        self._reported: dict[str, Row] | None = {}

    async def has_session(self) -> bool:
        return bool(await self._read(_SESSION))

    @asynccontextmanager
    async def counting(self) -> AsyncIterator[None]:
        """Reports what is spent meanwhile, however the body ends. ``Refused`` ends it at a budget."""
        if self._session():
            rows = await self._read(_TOTALS)
            self._reported = None if rows is None else {row["model"]: row for row in rows}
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
        for row in await self._read(_TOTALS) or ():
            before, self._reported[row["model"]] = self._reported.get(row["model"], {}), row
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
        """None if there is nothing to read, as with a Hermes in a container."""

        def read(session: str) -> list[Row]:
            with closing(sqlite3.connect(f"{self._file.as_uri()}?mode=ro", uri=True)) as database:
                database.row_factory = sqlite3.Row
                return [dict(row) for row in database.execute(query, [session])]

        if session := self._session():
            with suppress(sqlite3.Error):
                return await anyio.to_thread.run_sync(read, session)
        return None
