"""A session's past exchanges, which the mesh keeps because the endpoint keeps none."""

from __future__ import annotations

import json
from typing import Any

import attrs

from agentmesh.connector import Turn

_KEY = "history"


@attrs.define
class History:
    """The history as one turn sees it. Nothing changes on the bus until the turn has its answer."""

    _turn: Turn
    _most: int
    _largest: int
    _entries: list[dict[str, Any]] = attrs.Factory(list)
    _answers: list[str] = attrs.Factory(list)

    async def load(self) -> None:
        # A turn that was cut off or corrected after it had saved its exchange runs again without it.
        kept = await self._turn.memory.get(_KEY) or []
        self._entries = [entry for entry in kept if entry["turn"] != self._turn.first_id]
        self._bound()

    def messages(self) -> list[dict[str, Any]]:
        return [{"role": role, "content": e[role]} for e in self._entries for role in ("user", "assistant")]

    def drop_oldest(self, share: float) -> bool:
        """False if there is nothing left to drop."""
        had_any = bool(self._entries)
        del self._entries[: max(1, int(len(self._entries) * share))]
        return had_any

    def note_answer(self, question: str, answer: str) -> None:
        """Tool calls are not kept, but what a person has said must be."""
        self._answers.append(f"[mesh] You asked: {question}\nThe answer: {answer}")

    async def save(self, answer: str) -> None:
        if not self._most:
            return
        turn, longest = self._turn, self._largest // 3
        # Some endpoints refuse an empty message.
        said = _clipped(answer.strip() or "NO_REPLY", longest)
        heard = _clipped("\n\n".join([turn.prompt, *self._answers]), longest)
        self._entries.append({"turn": turn.first_id, "user": heard, "assistant": said})
        self._bound()
        await turn.memory.put(_KEY, self._entries)

    def _bound(self) -> None:
        del self._entries[: max(0, len(self._entries) - self._most)]
        size = sum(map(_size, self._entries))
        while size > self._largest:
            size -= _size(self._entries.pop(0))


def _size(value: object) -> int:
    return len(json.dumps(value))


def _clipped(text: str, longest: int) -> str:
    """Cuts the middle out, so that one long message doesn't push all others from the history."""
    while (size := _size(text)) > longest:
        half = len(text) * longest * 9 // (size * 20)
        text = f"{text[:half]}\n[…]\n{text[-half:]}"
    return text
