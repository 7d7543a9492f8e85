"""Questions and approvals, as messages with an inline keyboard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from agentmesh.connector import Origin, Outbound
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.markup import NO_PREVIEW, keyboard
from agentmesh_telegram.posting import send


@attrs.frozen
class Buttons:
    """The ``Board`` on which a bot puts its questions."""

    _bot: Bot

    async def tell(self, notice: Outbound) -> None:
        await send(self._bot, notice)

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> Any:
        question = {"text": text, "reply_markup": keyboard(buttons), **NO_PREVIEW}
        return await self._bot.call("sendMessage", self._bot.address(origin) | question)

    async def close(self, posted: Json, verdict: str) -> None:
        # One that was deleted comes without its text. An edit without `reply_markup` takes the buttons away.
        if "text" in posted:
            edit = {"chat_id": posted["chat"]["id"], "message_id": posted["message_id"], **NO_PREVIEW}
            await self._bot.call("editMessageText", edit | {"text": f"{posted['text']}\n\n{verdict}"})
