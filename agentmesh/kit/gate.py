"""Who is heard."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from agentmesh.connector import Inbox
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot


class Gate:
    def __init__(self, bot: Bot, inbox: Inbox, people: Collection[str], bots: Collection[str]) -> None:
        self._bot = bot
        self._inbox = inbox
        self._people = people
        self._bots = bots
        # A stranger who keeps writing must not fill the log.
        self._warn_once = lru_cache(maxsize=1024)(bot.context.log.warning)

    def admits(self, message: Json) -> bool:
        chat = message["chat"]
        if chat["type"] != "private" and self._bot.groups.known_as(chat["id"]) is None:
            self._warn_once(f"Ignored group {chat['id']:d}. To hear it, add that id to `groups`.")
            return False
        # Its `from` is a stand-in that all such senders share.
        if "sender_chat" in message:
            self._warn_once(
                f"Ignored an anonymous admin or a channel in {chat['id']:d}. Only people who write "
                "under their own name can be allowed."
            )
            return False
        sender = message["from"]
        if str(sender["id"]) in self._inbox.own_ids():
            return False
        kind, key, allowed = (
            ("bot", "allow_bots", self._bots) if sender["is_bot"] else ("user", "allow", self._people)
        )
        if str(sender["id"]) not in allowed:
            self._warn_once(f"Ignored {kind} {sender['id']:d}. To hear them, add that id to `{key}`.")
            return False
        return True
