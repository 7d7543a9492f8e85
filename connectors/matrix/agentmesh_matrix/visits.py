"""Strangers' rooms. A code can be sent only in a room, so the bot enters them while one is open."""

from __future__ import annotations

from contextlib import suppress

import attrs

from agentmesh.connector import Inbox, Unavailable
from agentmesh_matrix.api import Refusal, path
from agentmesh_matrix.bot import Bot


@attrs.define
class Visits:
    """One room for each stranger. The bot leaves it again unless they turn out to have a code."""

    _bot: Bot
    _inbox: Inbox
    _by_inviter: dict[str, str] = attrs.Factory(dict)
    _was_expecting: bool = False

    async def begin(self, inviter: str, room: str) -> None:
        await self._bot.join(room)
        earlier, self._by_inviter[inviter] = self._by_inviter.get(inviter, room), room
        if earlier != room:
            await self._leave(inviter, earlier)

    async def review(self) -> bool:
        """Leaves once no code is open. True if one has just been made: invitations may wait from before."""
        was_expecting, self._was_expecting = self._was_expecting, self._inbox.expects_guests()
        while self._by_inviter and not self._inbox.expects_guests():
            await self._leave(*self._by_inviter.popitem())
        return self._was_expecting and not was_expecting

    async def _leave(self, inviter: str, room: str) -> None:
        if inviter not in self._inbox.guests():
            with suppress(Refusal, Unavailable):
                await self._bot.api.call("POST", path("rooms", room, "leave"), json={})
