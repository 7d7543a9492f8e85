"""A bot that is signed in, and its rooms. A direct chat is a room with only the bot and one person."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import attrs

from agentmesh.connector import ConnectorError, Context, Origin
from agentmesh.kit.bots.calls import Calls
from agentmesh_matrix.api import Api, Refusal, path
from agentmesh_matrix.keys import USER_ID


def message_id(room: str, event: str) -> str:
    """It comes back in the origin, so that the answer finds its room also if a person has several."""
    return f"{room} {event}"


def asked_in(origin: Origin) -> tuple[str, str]:
    """The room and the event of the request, or two empty strings."""
    room, _, event = (origin.message_id or "").rpartition(" ")
    return (room, event) if room.startswith("!") else ("", "")


@attrs.frozen(kw_only=True)
class Bot:
    """A bot that is signed in, and where it is."""

    id: str
    groups: Sequence[str]
    api: Api
    calls: Calls
    context: Context

    async def others_in(self, room: str) -> set[str]:
        """Those who are invited count too, since they can read what is said once they join."""
        members = (await self.api.get("rooms", room, "members", not_membership="leave"))["chunk"]
        present = {
            each["state_key"] for each in members if each["content"]["membership"] in ("join", "invite")
        }
        return present - {self.id}

    async def name_of(self, user: str, room: str) -> str:
        name = (await self.api.get("rooms", room, "state", "m.room.member", user)).get("displayname")
        return name if isinstance(name, str) else ""

    async def join(self, room: str) -> None:
        try:
            await self.api.call("POST", path("rooms", room, "join"), json={}, patience=120)
        except Refusal as refusal:
            self.context.log.warning("Could not join room %r. %s", room, refusal)

    async def note_direct(self, peer: str, room: str) -> None:
        """What answers no message of theirs goes to the room in which they wrote last."""
        if await self.context.store.get(self._key(peer)) != room:
            await self.context.store.put(self._key(peer), room)

    async def room_of(self, origin: Origin) -> str | None:
        """A direct chat that someone else has entered since is none any more."""
        if origin.group is not None:
            return origin.group
        asked, latest = asked_in(origin)[0], await self.context.store.get(self._key(origin.peer))
        for room in dict.fromkeys(filter(None, (asked, latest))):
            with suppress(Refusal):
                if await self.others_in(room) == {origin.peer}:
                    return str(room)
        return None

    async def open_room(self, origin: Origin) -> str:
        if room := await self.room_of(origin):
            return room
        if not USER_ID.fullmatch(origin.peer):
            raise ConnectorError(f"{origin.peer!r} is neither a user's id nor a room that is in `groups`.")
        wish = {"is_direct": True, "preset": "trusted_private_chat", "invite": [origin.peer]}
        create = partial(self.api.call, "POST", path("createRoom"), json=wish)
        room = str((await self.calls.patiently(origin.peer, create))["room_id"])
        await self.note_direct(origin.peer, room)
        return room

    def _key(self, peer: str) -> str:
        return f"direct:{self.id} {peer}"
