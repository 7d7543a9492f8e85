"""What a session's memory holds of its latest run."""

from __future__ import annotations

import attrs

from agentmesh.connector import Turn
from agentmesh_openclaw.spending import Amount

_KEY = "run"


@attrs.frozen(kw_only=True)
class Record:
    """What a rerun of the turn needs to take its run over, or to know that it must not."""

    id: str
    #: How many of the person's corrections its prompt had.
    corrections: int = 0
    #: Whether it waits for the person's answer.
    is_asking: bool = False
    #: The usage that an attempt reported before it was cancelled.
    told: Amount = attrs.Factory(Amount)

    @classmethod
    async def load(cls, turn: Turn) -> Record | None:
        stored = await turn.memory.get(_KEY, expires="always")
        if not stored or stored["turn"] != turn.id:
            return None
        return cls(
            id=stored["id"],
            corrections=stored.get("corrections", 0),
            is_asking=stored.get("is_asking", False),
            told=Amount(*stored.get("told", ())),
        )

    async def store(self, turn: Turn) -> None:
        stored = attrs.asdict(self) | {"turn": turn.id, "told": list(self.told)}
        await turn.memory.put(_KEY, stored, expires="always")

    def has_missed_words(self, turn: Turn) -> bool:
        """Whether the person has answered or corrected it while no node followed it."""
        return self.is_asking or self.corrections < len(turn.corrections)
