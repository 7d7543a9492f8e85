"""What a turn of ``hermes serve`` spends."""

from __future__ import annotations

from contextlib import suppress

from agentmesh.connector import Turn, UsageError
from agentmesh_hermes.ws.link import Json


class Meter:
    """The last reading of a loaded session's totals, which begin at 0 whenever Hermes loads it."""

    def __init__(self, turn: Turn, usage: object) -> None:
        self._turn = turn
        self.set_to(usage)

    def set_to(self, usage: object) -> None:
        """What was spent up to this reading is not the turn's."""
        self._last = _totals(usage)

    async def read(self, usage: object) -> None:
        """Reports the growth. Raises ``Refused`` once a budget is used up."""
        totals = _totals(usage)
        prompt, fresh, output = (now - last for now, last in zip(totals, self._last, strict=True))
        # Readings may overtake each other, and a model that gives no counts moves nothing.
        if prompt + output <= 0:
            return
        assert isinstance(usage, dict)
        self._last = totals
        with suppress(UsageError):
            await self._turn.spend(
                input_tokens=prompt,
                output_tokens=output,
                cached_tokens=min(max(prompt - fresh, 0), prompt),
                model=str(usage.get("model") or "") or None,
            )


def usage_in(state: Json) -> object:
    """Of the result of ``session.resume``."""
    info = state.get("info")
    return info.get("usage") if isinstance(info, dict) else None


def _totals(usage: object) -> list[int]:
    counts = [usage.get(name) if isinstance(usage, dict) else 0 for name in ("prompt", "input", "output")]
    return [count if isinstance(count, int) else 0 for count in counts]
