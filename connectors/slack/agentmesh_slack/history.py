"""How far each chat is read. Slack replays nothing, so each new connection fetches the rest."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterable
from decimal import Decimal
from typing import Any

import anyio

from agentmesh.kit.events import is_credible
from agentmesh_slack.api import Json
from agentmesh_slack.bot import Bot

_KEY = "read"
_PAGE = 200


def moment(ts: str) -> Decimal:
    """A float would lose the last digit."""
    seconds, _, fraction = ts.partition(".")
    return Decimal(f"{int(seconds)}.{int(fraction):06}")


class History:
    """The ``ts`` of the last message that was dealt with, for each group and each person."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._read: dict[str, str] = {}
        self._saving = anyio.Lock()

    async def load(self, chats: Iterable[str]) -> None:
        """What was said in a chat before the bot was to hear it counts as read."""
        kept = await self._bot.context.store.get(_KEY) or {}
        self._read = {chat: kept.get(chat, f"{time.time():.6f}") for chat in chats}
        await self._save()

    async def advance(self, chat: str, ts: str) -> None:
        if is_credible(float(ts)) and moment(ts) > moment(self._read.get(chat, "0.0")):
            self._read[chat] = ts
            await self._save()

    async def _save(self) -> None:
        async with self._saving:
            await self._bot.context.store.put(_KEY, self._read)

    async def unread(self, chat: str, channel: str) -> list[Json]:
        """With the replies in the threads that begin on the pages that it reads. The oldest comes first."""
        oldest, found = self._read.setdefault(chat, f"{time.time():.6f}"), []
        mark = moment(oldest)
        async for page in self._pages("conversations.history", channel=channel):
            found += page
            if page and moment(page[-1]["ts"]) <= mark:
                break
        # What is said from here on comes as events, and must not carry the mark past one of them.
        for root in [each for each in found if moment(each.get("latest_reply", oldest)) > mark]:
            async for page in self._pages(
                "conversations.replies", channel=channel, ts=root["ts"], oldest=oldest
            ):
                found += [each for each in page if moment(each["ts"]) <= moment(root["latest_reply"])]
        by_time = {moment(each["ts"]): each for each in found}
        return [by_time[when] for when in sorted(by_time) if when > mark]

    async def _pages(self, method: str, **arguments: Any) -> AsyncIterator[list[Json]]:
        cursor = None
        while cursor != "":
            answer = await self._bot.api.call(method, limit=_PAGE, cursor=cursor, **arguments)
            yield answer["messages"]
            cursor = answer.get("response_metadata", {}).get("next_cursor") or ""
