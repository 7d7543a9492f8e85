"""The ledger's pages as rows that a person reads."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import attrs

from agentmesh.envelope import Origin
from agentmesh.errors import UsageError
from agentmesh.spending.ledger import Ledger, Pages, day_in
from agentmesh.spending.pages import DAY, REST, day_of, peer_name, series_of_peer
from agentmesh.spending.tally import Tally
from agentmesh.usage import UsageRow

_SERIES = {"agent": "agent.0", "peer": "peer.*", "day": "agent.0", "model": "model.0"}


@attrs.frozen
class Report:
    """What was spent, under each key: days in their order, and all else with the dearest first."""

    tallies: list[tuple[str, Tally]]
    #: The time from which it counts. None is from the first turn.
    since: float | None

    @property
    def rows(self) -> list[UsageRow]:
        return [UsageRow(key=key, **attrs.asdict(tally.usage)) for key, tally in self.tallies]

    @property
    def total(self) -> Tally:
        return Tally.total(tally for _, tally in self.tallies)


async def reports(ledger: Ledger, by: Sequence[str], since: float | None) -> list[Report]:
    """One for each of ``by``."""
    for one in by:
        if not isinstance(one, str) or one not in _SERIES:
            raise UsageError(f"by: expected one of {', '.join(_SERIES)}, got {one!r:.80}.")
    if since is not None and not (isinstance(since, int | float) and math.isfinite(since)):
        raise UsageError(f"since: expected a Unix time, got {since!r:.80}.")
    pages, since = await ledger.read([_SERIES[one] for one in by], since and max(since, 0))
    return [Report(_tallies(pages, one), since) for one in by]


async def of_person(ledger: Ledger, origin: Origin, days: int) -> tuple[Tally, Tally]:
    """Today's, and that of so many days up to today."""
    name, today = peer_name(origin.via or origin.channel, origin.peer), day_of(time.time())
    pages, _ = await ledger.read([series_of_peer(name)], (today - days + 1) * DAY)
    own = {day_in(key): page.totals[name] for key, page in pages.items() if name in page.totals}
    return own.get(today, Tally()), Tally.total(own.values())


def _tallies(pages: Pages, by: str) -> list[tuple[str, Tally]]:
    book = _SERIES[by].partition(".")[0]
    totals: dict[str, Tally] = defaultdict(Tally)
    for key, page in pages.items():
        if key.startswith(book):
            for name, tally in page.items():
                totals[_date(day_in(key)) if by == "day" else name] += tally
    if by == "day":
        return sorted(totals.items())
    keys = _keys_of_peers(list(totals)) if by == "peer" else {}
    tallies = [
        ("(others)" if name == REST else keys.get(name, name) or "(unknown)", tally)
        for name, tally in totals.items()
    ]
    return sorted(tallies, key=lambda row: (-(row[1].spent.nanos or 0), -row[1].spent.tokens, row[0]))


def _keys_of_peers(names: list[str]) -> dict[str, str]:
    """The bare peer, unless that would stand for another row too."""
    bare = {name: name.partition(":")[2] for name in names}
    uses = Counter([*bare.values(), *names])
    return {name: peer if uses[peer] == 1 else name for name, peer in bare.items()}


def _date(day: int) -> str:
    return datetime.fromtimestamp(day * DAY, UTC).date().isoformat()
