"""What stands in for the cursors that have been removed: one number for each agent.

It is the life in which a session with no cursor begins. 0 says that the agent's removed sessions go on under
their first key. A higher one says that they were over, and is past every life that any of them had.
"""

from __future__ import annotations

import math
import time

import attrs

from agentmesh.bus.records.table import Table

#: A reading is believed for this long, so a cursor is removed only this long after its number was stored.
TRUSTED_FOR = 4.0

_KEY = "lives"


@attrs.frozen
class FirstLives:
    """The numbers, by ``Owner.key``. An agent has none until one of its cursors is to be removed."""

    numbers: dict[str, int] = attrs.Factory(dict)


class Forgotten:
    """This process's reading of the numbers. The janitor keeps it fresh, so that no turn has to."""

    def __init__(self, table: Table[FirstLives]) -> None:
        self._table = table
        self._numbers: dict[str, int] = {}
        self._read = -math.inf

    async def first_life(self, mailbox: str) -> int | None:
        """None if this mailbox's agent has lost no cursor."""
        if time.monotonic() - self._read > TRUSTED_FOR:
            await self.refresh()
        return self._numbers.get(mailbox.rpartition(".")[0])

    async def refresh(self) -> None:
        began = time.monotonic()
        record = await self._table.get(_KEY) or FirstLives()
        if began > self._read:
            self._numbers, self._read = record.numbers, began

    async def cover(self, owner: str, first_life: int) -> int:
        """Raises an agent's number to this, and returns it as stored. It never crosses between 0 and more."""

        async def raised(record: FirstLives | None) -> FirstLives | None:
            numbers = record.numbers if record else {}
            if owner in numbers and not 0 < numbers[owner] < first_life:
                return None
            return FirstLives(numbers | {owner: first_life})

        record = await self._table.change(_KEY, raised)
        assert record is not None
        return record.numbers[owner]
