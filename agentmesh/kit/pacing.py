"""One bot's allowance of calls: for each chat, and for all of them together."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import attrs

from agentmesh_telegram.clock import Clock

# (calls, seconds). Typing and drafts get only a part, so that an answer finds room.
_CHAT, _SPARE_CHAT = (3, 3.0), (2, 3.0)
_GROUP, _SPARE_GROUP = (20, 60.0), (8, 60.0)
_CALLS_A_SECOND = 30


@attrs.define
class _Chat:
    lock: anyio.Lock = attrs.Factory(anyio.Lock)
    #: When the latest calls ended. Telegram counted each of them no later than that.
    calls: deque[float] = attrs.Factory(lambda: deque(maxlen=_GROUP[0]))
    paused_until: float = 0.0
    users: int = 0

    def free_at(self, *limits: tuple[int, float]) -> float:
        ends = [self.calls[-calls] + seconds for calls, seconds in limits if len(self.calls) >= calls]
        return max([self.paused_until, *ends])


class Budget:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._chats: dict[int, _Chat] = {}
        #: When the latest calls to any chat began.
        self._calls: deque[float] = deque(maxlen=_CALLS_A_SECOND)

    @asynccontextmanager
    async def spend(self, chat_id: int) -> AsyncIterator[None]:
        """Waits until the chat may be called, and keeps other calls from it meanwhile."""
        chat = self._chat(chat_id)
        limits = (_CHAT, _GROUP) if chat_id < 0 else (_CHAT,)
        chat.users += 1
        try:
            async with chat.lock:
                while (wait := max(chat.free_at(*limits), self._free_at()) - self._clock.now()) > 0:
                    await self._clock.sleep(wait)
                self._calls.append(self._clock.now())
                try:
                    yield
                finally:
                    chat.calls.append(self._clock.now())
        finally:
            chat.users -= 1

    def has_spare(self, chat_id: int) -> bool:
        """Whether a call that could be done without would keep no other waiting."""
        chat = self._chat(chat_id)
        limits = (_SPARE_CHAT, _SPARE_GROUP) if chat_id < 0 else (_SPARE_CHAT,)
        return not chat.users and max(chat.free_at(*limits), self._free_at()) <= self._clock.now()

    def pause(self, chat_id: int, seconds: float) -> None:
        self._chat(chat_id).paused_until = self._clock.now() + seconds

    def _free_at(self) -> float:
        return self._calls[0] + 1 if len(self._calls) == _CALLS_A_SECOND else 0.0

    def _chat(self, chat_id: int) -> _Chat:
        if chat_id not in self._chats:
            now = self._clock.now()
            self._chats = {
                key: chat for key, chat in self._chats.items() if chat.users or chat.free_at((1, 60.0)) > now
            }
            self._chats[chat_id] = _Chat()
        return self._chats[chat_id]
