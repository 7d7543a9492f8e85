"""Calls to a platform's API that keep to each chat's budget, and wait where the platform says "too many"."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import attrs

from agentmesh.connector import Unavailable
from agentmesh.kit.pacing import Budget

__all__ = ["Calls", "TooMany"]

_Result = TypeVar("_Result")

_SHORTEST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.1, 5.0, 3600.0
# Some platforms publish no limits, and pace every long answer with short pauses.
_ROUTINE_PAUSE = 30


class TooMany(Unavailable):
    """The answer to a call that passed a rate limit. Nothing was done."""

    retry_after: float

    def __init__(self, platform: str, seconds: float | None = None) -> None:
        pause = _USUAL_PAUSE if seconds is None else min(max(_SHORTEST_PAUSE, seconds), _LONGEST_PAUSE)
        super().__init__(f"{platform} asks for a pause of {pause:g} s.", retry_after=pause)


@attrs.frozen
class Calls:
    """One bot's calls to its chats. Each ``attempt`` makes one request, and may raise ``TooMany``."""

    budget: Budget[str]
    _log: logging.Logger

    async def patiently(self, chat: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        """However long the budget and the platform make that wait. No other chat waits with it."""
        while True:
            with suppress(TooMany):
                return await self.once(chat, attempt)

    async def once(self, chat: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        """For typing and drafts. A ``TooMany`` pauses the chat, and is raised."""
        async with self.budget.spend(chat):
            try:
                return await attempt()
            except TooMany as error:
                self.budget.pause(chat, error.retry_after)
                level = logging.WARNING if error.retry_after > _ROUTINE_PAUSE else logging.INFO
                self._log.log(level, "%s Chat %s waits.", error, chat)
                raise
