"""What the events say was spent. Reports, traces, logs and metrics all count by these rules."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from agentmesh.events import Event
from agentmesh.usage import NOTHING, Spent, Usage

#: The events that tell of spending.
TYPES = ("turn_ended", "spent")


@attrs.frozen
class Tally:
    """What some turns spent, and how many they were."""

    spent: Spent = NOTHING
    turns: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.spent + other.spent, self.turns + other.turns)

    def __bool__(self) -> bool:
        return bool(self.turns) or self.spent != NOTHING

    @classmethod
    def total(cls, parts: Iterable[Tally]) -> Tally:
        tallies = list(parts)
        return cls(Spent.total(tally.spent for tally in tallies), sum(tally.turns for tally in tallies))

    @classmethod
    def of(cls, event: Event) -> Tally:
        if event.type not in TYPES:
            return cls()
        # A turn that runs again is counted when it has, and one that never began cost nothing.
        is_counted = event.type == "turn_ended" and event.status not in ("cut_off", "postponed")
        has_run = bool(event.spent) or event.duration != 0
        first, *others = event.spent.values() or [NOTHING]
        return cls(sum(others, first), int(is_counted and has_run))

    @property
    def usage(self) -> Usage:
        return self.spent.usage(self.turns)


def by_model(event: Event, whole: Tally) -> dict[str, Tally]:
    """A turn counts for each model that it used, and is of unknown cost for those that lack a price."""
    if len(event.spent) < 2:
        return {next(iter(event.spent), ""): whole}
    unpriced = {model for model, spent in event.spent.items() if spent.nanos is None}
    if not unpriced and not whole.spent.priced_turns:
        unpriced = set(event.spent)
    return {
        model: Tally(attrs.evolve(spent, priced_turns=0 if model in unpriced else whole.turns), whole.turns)
        for model, spent in event.spent.items()
    }
