"""How far the bot has read, so that a new session can fetch what was said meanwhile."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator

from agentmesh.kit.events import is_credible
from agentmesh_discord.api import Json
from agentmesh_discord.bot import Bot
from agentmesh_discord.reader import id_at, time_of

_KEY = "read"
_PAGE = 100
# The events of different chats may come out of order.
_DISORDER_SECONDS = 60


class History:
    """A floor, up to which all chats are read, and the last message of each chat that is read further."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._floor = id_at(time.time())
        self._last: dict[str, int] = {}
        self._fetched: dict[str, range] = {}

    async def load(self) -> None:
        """At the first start, all that was said before counts as read."""
        if kept := await self._bot.context.store.get(_KEY):
            self._floor, self._last = kept
        else:
            await self.save()

    def note(self, chat: str, message: str) -> None:
        """For a message that is stored, or that needn't be."""
        if is_credible(time_of(message)):
            self._last[chat] = max(self._last.get(chat, 0), int(message))

    async def save(self, latest: str | None = None) -> None:
        """All that came before the message ``latest``, in any chat, must be stored."""
        if latest and is_credible(time_of(latest)):
            self._floor = max(self._floor, id_at(min(time_of(latest), time.time()) - _DISORDER_SECONDS))
        self._last = {chat: last for chat, last in self._last.items() if last > self._floor}
        await self._bot.context.store.put(_KEY, [self._floor, self._last])

    def was_fetched(self, chat: str, message: str) -> bool:
        """What is said while a chat is caught up on comes as an event too."""
        return int(message) in self._fetched.get(chat, ())

    async def unread(self, chat: str, channel: str) -> AsyncIterator[Json]:
        """The oldest comes first."""
        start = after = max(self._floor, self._last.get(chat, 0))
        while True:
            path = f"/channels/{channel}/messages?after={after}&limit={_PAGE}"
            page = sorted(await self._bot.api.call(channel, "GET", path), key=lambda each: int(each["id"]))
            for message in page:
                yield message
                after = int(message["id"])
                self._fetched[chat] = range(start + 1, after + 1)
            if len(page) < _PAGE:
                return
