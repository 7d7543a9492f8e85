"""One bot's allowance of calls: for each chat, and for all of them together."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

import anyio
import attrs

__all__ = ["Budget", "Clock", "Pace", "Rate"]

_ChatId = TypeVar("_ChatId", bound=Hashable)


class Clock:
    """The source of every wait, so that tests can live through minutes in a moment."""

    def now(self) -> float:
        return anyio.current_time()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)


class Rate(NamedTuple):
    """At most so many calls within any span of so many seconds."""

    calls: int
    seconds: float


@attrs.frozen(kw_only=True)
class Pace:
    """The rates that hold in one chat."""

    limits: Sequence[Rate]
    #: The part of them that typing and drafts may use, so that an answer finds room.
    spare: Sequence[Rate] = ()


@attrs.define
class _Chat:
    """What one chat has spent."""

    pace: Pace
    #: When the latest calls ended. The platform counted each of them no later than that.
    calls: deque[float]
    lock: anyio.Lock = attrs.Factory(anyio.Lock)
    paused_until: float = 0.0
    users: int = 0

    def free_at(self, *rates: Rate) -> float:
        ends = [self.calls[-calls] + seconds for calls, seconds in rates if len(self.calls) >= calls]
        return max([self.paused_until, *ends])

    def matters_until(self) -> float:
        return self.free_at(*(Rate(1, rate.seconds) for rate in (*self.pace.limits, *self.pace.spare)))


class Budget(Generic[_ChatId]):
    """A bot's allowance of calls, which keeps them to each chat's pace and to an overall rate."""

    def __init__(self, clock: Clock, pace_of: Callable[[_ChatId], Pace], overall: Rate) -> None:
        self._clock = clock
        self._pace_of = pace_of
        self._overall = overall
        self._chats: dict[_ChatId, _Chat] = {}
        #: When the latest calls to any chat began.
        self._calls: deque[float] = deque(maxlen=overall.calls)

    @asynccontextmanager
    async def spend(self, chat_id: _ChatId) -> AsyncIterator[None]:
        """Waits until the chat may be called, and keeps other calls from it meanwhile."""
        chat = self._chat(chat_id)
        chat.users += 1
        try:
            async with chat.lock:
                while (wait := max(chat.free_at(*chat.pace.limits), self._free_at()) - self._clock.now()) > 0:
                    await self._clock.sleep(wait)
                self._calls.append(self._clock.now())
                try:
                    yield
                finally:
                    chat.calls.append(self._clock.now())
        finally:
            chat.users -= 1

    def has_spare(self, chat_id: _ChatId) -> bool:
        """Whether a call that could be done without would keep no other waiting."""
        chat = self._chat(chat_id)
        free_at = max(chat.free_at(*chat.pace.limits, *chat.pace.spare), self._free_at())
        return not chat.users and free_at <= self._clock.now()

    def pause(self, chat_id: _ChatId, seconds: float) -> None:
        """Holds one chat back, as a platform asks with a 429."""
        self._chat(chat_id).paused_until = self._clock.now() + seconds

    def _free_at(self) -> float:
        return self._calls[0] + self._overall.seconds if len(self._calls) == self._overall.calls else 0.0

    def _chat(self, chat_id: _ChatId) -> _Chat:
        if chat_id not in self._chats:
            now, pace = self._clock.now(), self._pace_of(chat_id)
            self._chats = {
                key: chat for key, chat in self._chats.items() if chat.users or chat.matters_until() > now
            }
            remembered = max((rate.calls for rate in (*pace.limits, *pace.spare)), default=0)
            self._chats[chat_id] = _Chat(pace, deque(maxlen=remembered))
        return self._chats[chat_id]
