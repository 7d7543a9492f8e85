"""A bot that is signed in, and what it has learned about its chats."""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from agentmesh.connector import ConnectorError, Context, Origin
from agentmesh.kit.pacing import Clock
from agentmesh_discord.api import Api, Json

_THREAD_TYPES = (10, 11, 12)
# An application has one or the other, by whether Discord has verified it.
_CONTENT_FLAGS = 1 << 18 | 1 << 19
_MAX_PLACES = 10_000


class Place(NamedTuple):
    """Where a message is. A direct chat has none of these."""

    guild: str | None = None
    group: str | None = None
    thread: str | None = None


def snowflake(value: object) -> str:
    """An id, fit for a URL's path."""
    if not (isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}", value)):
        raise ValueError("not an id")
    return value


def handle_of(user: Json) -> str:
    """The name as a mention: a bot's may have spaces."""
    return re.sub(r"[^\w-]+", "_", user["username"])


@attrs.define(kw_only=True)
class Bot:
    """A bot that is signed in, with all that its calls need."""

    id: str
    handle: str
    application: str
    #: Whether the Message Content intent is switched on.
    reads_content: bool
    api: Api
    context: Context
    clock: Clock
    _places: dict[str, Place] = attrs.Factory(dict)
    _directs: dict[str, str] = attrs.Factory(dict)
    _roles: dict[str, str | None] = attrs.Factory(dict)

    @classmethod
    async def sign_in(cls, api: Api, context: Context, clock: Clock) -> Bot:
        me = await api.request("GET", "/users/@me")
        application = await api.request("GET", "/oauth2/applications/@me")
        return cls(
            id=me["id"],
            handle=handle_of(me),
            application=application["id"],
            reads_content=bool(application.get("flags", 0) & _CONTENT_FLAGS),
            api=api,
            context=context,
            clock=clock,
        )

    async def place_of(self, channel: str) -> Place:
        """Of a server's channel. A thread is a channel too, and only its record names its parent."""
        if channel not in self._places:
            found = await self.api.call(channel, "GET", f"/channels/{channel}")
            if len(self._places) >= _MAX_PLACES:
                self._places.clear()
            where = (found["parent_id"], channel) if found["type"] in _THREAD_TYPES else (channel, None)
            self._places[channel] = Place(found.get("guild_id"), *where)
        return self._places[channel]

    async def channel_of(self, origin: Origin) -> str:
        try:
            chat = snowflake(origin.thread or origin.chat)
        except ValueError:
            raise ConnectorError(
                f"Discord's ids are numbers, not {origin.thread or origin.chat!r}."
            ) from None
        if origin.group:
            return chat
        if chat not in self._directs:
            opened = await self.api.call(chat, "POST", "/users/@me/channels", {"recipient_id": chat})
            self._directs[chat] = opened["id"]
        return self._directs[chat]

    def known_channel(self, origin: Origin) -> str:
        """``channel_of`` without a call. Until a direct chat is opened, its person stands for it."""
        return self._directs.get(origin.chat, origin.thread or origin.chat)

    async def bot_with_role(self, guild: str, role: str) -> str | None:
        """Each bot has a role of its own name, which people often pick when they mean to mention it."""
        if role not in self._roles:
            roles = await self.api.call(guild, "GET", f"/guilds/{guild}/roles")
            self._roles |= {role: None} | {each["id"]: each.get("tags", {}).get("bot_id") for each in roles}
        return self._roles[role]
