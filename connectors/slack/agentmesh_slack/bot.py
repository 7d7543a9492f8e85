"""A bot that is signed in, and what it has learned about its workspace."""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from agentmesh.connector import Context, Origin, Unavailable
from agentmesh.kit.styled import encodable
from agentmesh_slack.api import Api, Json, Refusal

_MAX_PEOPLE = 10_000


class Person(NamedTuple):
    """What a user is called: in a mention, and in full."""

    handle: str
    name: str


def _handle(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


@attrs.define
class Bot:
    """An app's bot. It has two ids: people mention its ``user``, and its messages carry its ``id``."""

    api: Api
    context: Context
    id: str
    user: str
    handle: str
    workspace: str
    _people: dict[str, Person] = attrs.Factory(dict)
    _directs: dict[str, str] = attrs.Factory(dict)

    @classmethod
    async def sign_in(cls, api: Api, context: Context) -> Bot:
        me = await api.request("auth.test")
        return cls(api, context, me["bot_id"], me["user_id"], _handle(me["user"]), me["team"])

    def sender_of(self, message: Json) -> str:
        """A message under an agent's name has no user, and one that shares a file may have no bot."""
        return str(self.id if message.get("user") == self.user else message.get("bot_id") or message["user"])

    async def person(self, user: str) -> Person:
        """A name is not worth a wait: if Slack doesn't give it at once, the id stands for it."""
        if user == self.user:
            return Person(self.handle, self.handle)
        if user not in self._people:
            try:
                found = (await self.api.request("users.info", {"user": user}, patience=2))["user"]
            except (Refusal, Unavailable):
                return Person(user, user)
            if len(self._people) >= _MAX_PEOPLE:
                self._people.clear()
            name = found.get("profile", {}).get("display_name") or found.get("real_name") or found["name"]
            self._people[user] = Person(_handle(found["name"]), encodable(name))
        return self._people[user]

    async def channel_of(self, origin: Origin) -> str:
        if not origin.group and origin.peer not in self._directs:
            opened = await self.api.call("conversations.open", users=origin.peer)
            self._directs[origin.peer] = opened["channel"]["id"]
        return self.known_channel(origin)

    def known_channel(self, origin: Origin) -> str:
        return origin.group or self._directs.get(origin.peer, origin.peer)
