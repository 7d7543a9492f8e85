"""Typing, and drafts of the answer in direct chats."""

from __future__ import annotations

import zlib
from functools import partial

import attrs

from agentmesh.connector import Origin, Progress
from agentmesh.kit import markdown
from agentmesh.kit.styled import split
from agentmesh_telegram.api import Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.markup import ROOM, text_parameters

# Bounds the work of rendering the whole text for each draft.
_DRAFT_LENGTH = 4 * ROOM.length
# An answer for the same chat waits for the call to end.
_PATIENCE_SECONDS = 5


@attrs.define
class Presence:
    """The ``Screen`` on which a bot shows that an agent is at work."""

    _bot: Bot
    _drafts: bool = True

    def takes_drafts(self, origin: Origin) -> bool:
        return self._drafts and origin.group is None

    def has_spare(self, origin: Origin) -> bool:
        return self._bot.calls.budget.has_spare(str(self._bot.address(origin)["chat_id"]))

    def compose(self, progress: Progress) -> tuple[str, Json]:
        if progress.kind == "text" and (
            chunks := [*split(markdown.parse(progress.text[:_DRAFT_LENGTH]), ROOM)]
        ):
            draft_id = zlib.crc32(progress.turn.encode()) // 2 or 1
            return "sendMessageDraft", {"draft_id": draft_id, **text_parameters(chunks[-1])}
        return "sendChatAction", {"action": "typing"}

    async def show(self, origin: Origin, request: tuple[str, Json]) -> None:
        method, parameters = request
        address = self._bot.address(origin)
        attempt = partial(self._bot.api.call, method, address | parameters, patience=_PATIENCE_SECONDS)
        try:
            await self._bot.calls.once(str(address["chat_id"]), attempt)
        except Refusal as refusal:
            if refusal.code == 404:
                # A self-hosted server from before drafts.
                self._drafts = False
            raise
