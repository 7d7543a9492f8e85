"""What a program says that it has used, turned into what each turn spent."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import attrs

from agentmesh.connector import Refused, Turn, UsageError

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")


@attrs.frozen(kw_only=True)
class Spent:
    """The arguments of ``turn.spend``. The input includes the cache, and the output the thoughts."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: Decimal | None = None
    model: str | None = None

    def since(self, earlier: Spent) -> Spent:
        """For running totals. If one has fallen, the program has begun to count again."""
        now = {name: count for name in _COUNTS if (count := getattr(self, name)) is not None}
        grown = {name: count - (getattr(earlier, name) or 0) for name, count in now.items()}
        return self if min(grown.values(), default=0) < 0 else attrs.evolve(self, **grown)


@attrs.define
class Meter:
    """The last readings of one session's running totals."""

    tokens: Spent = Spent()
    #: None if it is not known where the total stands.
    cost: Decimal | None = Decimal(0)
    _unread_cost: Decimal | None = None

    def read_tokens(self, totals: Sequence[Spent]) -> list[Spent]:
        spent = []
        for total in totals:
            spent.append(total.since(self.tokens))
            self.tokens = total
        return spent

    def note_cost(self, total: Decimal) -> None:
        # Programs say 0 for a model whose price they don't know.
        if not (total.is_finite() and total > 0):
            return
        before, self.cost = self.cost, total
        if before is not None:
            self._unread_cost = (self._unread_cost or 0) + (total - before if total >= before else total)

    def read_cost(self) -> Decimal | None:
        """What it has grown by since the last reading, also between turns."""
        cost, self._unread_cost = self._unread_cost, None
        return cost


async def report(turn: Turn, rows: Sequence[Spent], cost: Decimal | None, log: logging.Logger) -> None:
    """``cost`` is that of all the rows together."""
    if cost is not None:
        # A row with no cost would be priced by the mesh, on top of the program's own figure.
        first, *others = rows or [Spent()]
        rows = [attrs.evolve(first, cost=cost), *(attrs.evolve(row, cost=Decimal(0)) for row in others)]
    for row in rows:
        try:
            # The work is done by now, so a budget that is used up stops only what would follow.
            with suppress(Refused):
                await turn.spend(**attrs.asdict(row))
        except UsageError as error:
            log.warning("The program's usage was left out: %s", error)
