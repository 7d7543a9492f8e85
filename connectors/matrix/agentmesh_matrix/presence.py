"""Typing, and drafts of the answer."""

from __future__ import annotations

import secrets
from contextlib import suppress
from functools import partial

import attrs

from agentmesh.connector import BusError, ConnectorError, Origin, Progress, Unavailable
from agentmesh.kit.styled import Styled
from agentmesh_matrix.api import path
from agentmesh_matrix.bot import Bot, asked_in
from agentmesh_matrix.markup import contents_of, edit_of
from agentmesh_matrix.posting import placed, put_event

# An answer for the same room waits for the call to end.
_PATIENCE_SECONDS = 5
_TYPING_MILLISECONDS = 15_000


def _room_of(origin: Origin) -> str:
    return origin.group or asked_in(origin)[0]


@attrs.frozen
class Presence:
    """The ``Editor`` with which a bot shows that an agent is at work. A draft is its room and its id."""

    _bot: Bot
    _stream: bool

    def takes_drafts(self, origin: Origin) -> bool:
        return self._stream and origin.group is None

    def has_spare(self, origin: Origin) -> bool:
        return self._bot.calls.budget.has_spare(_room_of(origin))

    async def show_typing(self, origin: Origin, typing: bool = True) -> None:
        if room := _room_of(origin):
            where = path("rooms", room, "typing", self._bot.id)
            state = {"typing": typing, "timeout": _TYPING_MILLISECONDS}
            put = partial(self._bot.api.call, "PUT", where, json=state, patience=_PATIENCE_SECONDS)
            await self._bot.calls.once(room, put)

    async def stop_typing(self, origin: Origin) -> None:
        """A message does not end it."""
        with suppress(ConnectorError, Unavailable):
            await self.show_typing(origin, False)

    async def show_draft(self, progress: Progress, text: Styled, posted: list[str] | None) -> list[str]:
        room = None
        with suppress(BusError):
            room = await self._bot.room_of(progress.origin)
        if room is None or (posted and posted[0] != room):
            raise Unavailable("The draft has no room.")
        content = contents_of(text)[-1]
        content = (
            edit_of(posted[1], content) if posted else content | placed(progress.origin, room, as_reply=False)
        )
        put = partial(put_event, self._bot.api, room, secrets.token_hex(), content, _PATIENCE_SECONDS)
        event = await self._bot.calls.once(room, put)
        return posted or [room, event]

    async def remove(self, origin: Origin, posted: list[str]) -> None:
        room, event = posted
        redact = partial(
            self._bot.api.call, "PUT", path("rooms", room, "redact", event, secrets.token_hex()), json={}
        )
        await self._bot.calls.patiently(room, redact)
