"""Waits out a provider's "try later", up to a bound."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import attrs

from agentmesh.connector import AgentError, Turn, Unavailable
from agentmesh.values import duration_text

_T = TypeVar("_T")

_KEY = "put_off"
#: A turn waits in place for this long in all. Beyond that its origin is told, and its slot is free.
_SHORT = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_SIGN_EVERY = 0.2


class TryLater(Exception):
    """The provider did nothing, and asks for the same request later: after ``delay`` seconds, if it says.

    ``retries`` bounds the repeats of one request, for a fault that may never pass.
    """

    def __init__(self, message: str, delay: float | None, *, retries: int | None = None) -> None:
        super().__init__(message)
        self.delay = delay
        self.retries = retries


@attrs.define
class _Waits:
    """How a turn has been put off so far. It is kept while the message is back in its mailbox."""

    turn: str
    count: int = 0
    seconds: float = 0.0
    until: float = 0.0
    cause: str = ""
    #: How often the present request has met a refusal with ``retries``.
    faults: int = 0


@attrs.define
class Patience:
    """One turn's patience with its provider."""

    _turn: Turn
    _max_wait: float
    _waits: _Waits
    _may_begin_again: bool = attrs.field(init=False, default=True)

    @classmethod
    async def of(cls, turn: Turn, max_wait: float) -> Patience:
        kept = await turn.memory.get(_KEY)
        return cls(turn, max_wait, _Waits(**kept) if kept and kept["turn"] == turn.id else _Waits(turn.id))

    async def request(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Repeats ``attempt`` while it raises ``TryLater``.

        Until one request has succeeded, a long wait raises ``Unavailable``. After that tools may have run,
        so every wait is made in place.
        """
        while True:
            await self._wait()
            try:
                answer = await attempt()
            except TryLater as refusal:
                self._note(refusal)
            else:
                self._may_begin_again, self._waits.faults = False, 0
                return answer

    def _note(self, refusal: TryLater) -> None:
        waits = self._waits
        faults = waits.faults + (refusal.retries is not None)
        if refusal.retries is not None and faults > refusal.retries:
            raise AgentError(f"{refusal} It was tried {faults} times.")
        pause = min(_FIRST_PAUSE * 2 ** min(waits.count, 16), _LONGEST_PAUSE)
        if refusal.delay is not None:
            # One that keeps saying "0" must not be hammered.
            pause = max(refusal.delay, pause / 10)
        if waits.seconds + pause > self._max_wait:
            limit = duration_text(self._max_wait)
            raise AgentError(f"{refusal} Waiting {_text(pause)} more would pass max_wait = {limit}.")
        self._waits = _Waits(
            waits.turn, waits.count + 1, waits.seconds + pause, time.time() + pause, str(refusal), faults
        )

    async def _wait(self) -> None:
        waits, turn = self._waits, self._turn
        if (left := waits.until - time.time()) <= 0:
            return
        if self._may_begin_again and waits.seconds > min(_SHORT, turn.timeout / 4):
            await turn.memory.put(_KEY, attrs.asdict(waits), expires=True)
            raise Unavailable(f"{waits.cause} The next try is in {_text(left)}.", retry_after=left)
        with anyio.move_on_after(left):
            while True:
                await turn.progress("")
                await anyio.sleep(_SIGN_EVERY)
        waits.until = 0.0


def _text(seconds: float) -> str:
    return duration_text(max(1, round(seconds)))
