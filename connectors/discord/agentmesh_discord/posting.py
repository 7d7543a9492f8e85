"""All that the bot shows: messages, files, buttons, typing and drafts."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from anyio import to_thread

from agentmesh.connector import Attachment, Kind, Origin, Outbound, Progress
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.parts import ROOM_FOR_THE_VERDICT, Part, label, parts_of
from agentmesh.kit.questions import rows_of
from agentmesh.kit.styled import Styled
from agentmesh_discord.api import Json, Refusal
from agentmesh_discord.bot import Bot
from agentmesh_discord.markup import MAX_LENGTH, ROOM, escape, fitted, render
from agentmesh_discord.webhooks import Webhooks

_NO_PREVIEWS, _ONLY_FOR_THEM, _NO_NOTIFICATION = 1 << 2, 1 << 6, 1 << 12
_ROW, _BUTTON, _GREY = 1, 2, 2
_ANSWER, _NO_ANSWER = 4, 6
# Discord demands Read Message History of a bot that replies.
_MAY_NOT_REPLY = 160002


def _body(content: str, flags: int = 0) -> Json:
    """Each post and each edit goes through here: one without ``allowed_mentions`` would ping."""
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _NO_PREVIEWS | flags}


def _components(buttons: Mapping[str, str]) -> list[Json]:
    def button(text: str) -> Json:
        return {"type": _BUTTON, "style": _GREY, "label": text, "custom_id": buttons[text]}

    rows = rows_of(buttons, width=400, most=5)[:5]
    return [{"type": _ROW, "components": [*map(button, row)]} for row in rows]


def _parts(message: Outbound) -> list[Part]:
    head, length = label(message), MAX_LENGTH - (ROOM_FOR_THE_VERDICT if message.question else 0)
    parts: list[Part] = []
    for part in parts_of(message, ROOM):
        parts += fitted(part, head, length) if isinstance(part, Styled) else [part]
    return parts


def _goes_by_webhook(message: Outbound) -> bool:
    """A question stays the bot's own, which can edit it when it is answered."""
    is_an_agents = message.kind != Kind.NOTICE and not message.question
    return bool(message.origin.group and is_an_agents and (message.labelled or message.avatar))


class Poster:
    """The bot's voice. It is also the ``Board`` of its questions and the ``Editor`` of its drafts."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._api = bot.api
        self._webhooks = Webhooks(bot)
        #: By chat, for a draft whose post got no answer.
        self._nonces: dict[str, str] = {}

    async def tell(self, notice: Outbound) -> None:
        """Delivers any message."""
        channel = await self._bot.channel_of(notice.origin)
        parts = await to_thread.run_sync(_parts, notice)
        probe = None
        if _goes_by_webhook(notice):
            await self._webhooks.prepare(notice.origin.chat)
            # A webhook takes no nonce, so Discord can't tell its repeats.
            probe = self._probe
        await send_parts(
            self._bot.context, notice, parts, partial(self._post_part, notice, channel), probe=probe
        )

    async def _post_part(
        self, message: Outbound, channel: str, number: int, part: Part, buttons: Mapping[str, str]
    ) -> None:
        head, origin = label(message), message.origin
        text, file = (head, part) if isinstance(part, Attachment) else (part, None)
        if _goes_by_webhook(message):
            # A handover's label also says whom it is for.
            words = text if message.kind == Kind.TASK else text.cut(len(head.text), len(text.text))
            if await self._webhooks.post(message, channel, _body(render(words)), file):
                return
        nonce = hashlib.sha256(f"{message.id}:{number}".encode()).hexdigest()[:25]
        body = _body(render(text)) | {
            "nonce": nonce,
            "enforce_nonce": True,
            "components": _components(buttons),
        }
        path = f"/channels/{channel}/messages"
        is_answer = number == 0 and message.kind in (Kind.REPLY, Kind.NOTICE)
        if is_answer and origin.group and (origin.message_id or "").isdecimal():
            reference = {"message_reference": {"message_id": origin.message_id, "fail_if_not_exists": False}}
            try:
                await self._api.call(channel, "POST", path, body | reference, file=file)
                return
            except Refusal as refusal:
                if refusal.code != _MAY_NOT_REPLY and refusal.status != 400:
                    raise
        await self._api.call(channel, "POST", path, body, file=file)

    async def _probe(self) -> None:
        with suppress(Refusal):
            await self._api.request("GET", "/users/@me")

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> Any:
        channel = await self._bot.channel_of(origin)
        body = _body(escape(text)) | {"components": _components(buttons)}
        return await self._api.call(channel, "POST", f"/channels/{channel}/messages", body)

    async def close(self, posted: Json, verdict: str) -> None:
        channel = posted["channel_id"]
        body: Json = _body(f"{posted['content']}\n\n{escape(verdict)}") | {"components": []}
        await self._api.call(channel, "PATCH", f"/channels/{channel}/messages/{posted['id']}", body)

    async def respond(self, interaction: Json, text: str) -> None:
        """Ends the spinner of a button or a command, which has 3 seconds. Only its user sees the text."""
        body: Json = (
            {"type": _ANSWER, "data": _body(escape(text), _ONLY_FOR_THEM)} if text else {"type": _NO_ANSWER}
        )
        await self._api.request(
            "POST", f"/interactions/{interaction['id']}/{interaction['token']}/callback", body
        )

    def takes_drafts(self, origin: Origin) -> bool:
        # In a group, other bots would take the draft for the answer.
        return origin.group is None

    def has_spare(self, origin: Origin) -> bool:
        return self._api.has_spare(self._bot.known_channel(origin))

    async def show_typing(self, origin: Origin) -> None:
        channel = await self._bot.channel_of(origin)
        await self._api.try_briefly(channel, "POST", f"/channels/{channel}/typing")

    async def show_draft(self, progress: Progress, text: Styled, posted: Any) -> Any:
        channel, content = await self._bot.channel_of(progress.origin), render(fitted(text, Styled())[-1])
        path = f"/channels/{channel}/messages"
        if posted:
            await self._api.try_briefly(channel, "PATCH", f"{path}/{posted}", _body(content))
            return posted
        nonce = {"nonce": self._nonces.setdefault(channel, secrets.token_hex(12)), "enforce_nonce": True}
        draft = await self._api.try_briefly(channel, "POST", path, _body(content, _NO_NOTIFICATION) | nonce)
        del self._nonces[channel]
        return draft["id"]

    async def remove(self, origin: Origin, posted: Any) -> None:
        channel = await self._bot.channel_of(origin)
        await self._api.call(channel, "DELETE", f"/channels/{channel}/messages/{posted}")
