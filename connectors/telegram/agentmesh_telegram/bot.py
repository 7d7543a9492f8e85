"""A bot that is signed in, and its way of calling a chat."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs

from agentmesh.connector import Attachment, ConnectorError, Context, Origin
from agentmesh.kit.bots.calls import Calls
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate
from agentmesh_telegram.api import Api, Json, Refusal
from agentmesh_telegram.groups import Groups

# Messages of the General topic are sent with no thread.
_GENERAL_TOPIC = 1
_CHAT = Pace(limits=[Rate(3, 3)], spare=[Rate(2, 3)])
_GROUP = Pace(limits=[*_CHAT.limits, Rate(20, 60)], spare=[*_CHAT.spare, Rate(8, 60)])


def new_budget(clock: Clock) -> Budget[str]:
    return Budget(clock, lambda chat: _GROUP if chat.startswith("-") else _CHAT, overall=Rate(30, 1))


@attrs.frozen(kw_only=True)
class Bot:
    """A bot that is signed in, with all that its calls need."""

    id: int
    username: str
    api: Api
    context: Context
    clock: Clock
    groups: Groups
    calls: Calls

    def address(self, origin: Origin) -> Json:
        try:
            chat_id, thread = int(origin.chat), int(origin.thread or _GENERAL_TOPIC)
        except ValueError:
            raise ConnectorError(
                f"Telegram's chats and topics have numeric ids, not {origin.chat!r} and {origin.thread!r}."
            ) from None
        return {
            "chat_id": self.groups.current(chat_id),
            "message_thread_id": None if thread == _GENERAL_TOPIC else thread,
        }

    async def call(self, method: str, parameters: Json, files: Mapping[str, Attachment] | None = None) -> Any:
        """Calls a chat, however long its budget and Telegram make that wait, and wherever it has moved."""
        while True:
            chat_id, attempt = parameters["chat_id"], partial(self.api.call, method, parameters, files=files)
            try:
                return await self.calls.patiently(str(chat_id), attempt)
            except Refusal as refusal:
                if refusal.migrate_to in (None, chat_id):
                    raise
                await self.groups.migrate(chat_id, refusal.migrate_to)
                parameters = {**parameters, "chat_id": refusal.migrate_to, "reply_parameters": None}

    async def answer_press(self, query_id: str, text: str) -> None:
        """Ends the button's spinner. Only the presser sees the text."""
        await self.api.call("answerCallbackQuery", {"callback_query_id": query_id, "text": text or None})

    def message_key(self, message: Json, update_id: int) -> str:
        """Names a message. Only in a supergroup do all bots know it by one number."""
        if not message["message_id"]:
            # Ephemeral and scheduled messages all have the number 0.
            return f"{message['chat']['id']}:update-{update_id}:{self.id}"
        key = f"{message['chat']['id']}:{message['message_id']}"
        return key if message["chat"]["type"] == "supergroup" else f"{key}:{self.id}"

    def reply_to(self, key: str | None, chat_id: int) -> Json | None:
        """The parameters for a reply to the message with this key, if this bot can name it in that chat."""
        chat, _, rest = (key or "").partition(":")
        number, _, bot = rest.partition(":")
        if chat == str(chat_id) and number.isdecimal() and bot in ("", str(self.id)):
            return {"message_id": int(number), "allow_sending_without_reply": True}
        return None
