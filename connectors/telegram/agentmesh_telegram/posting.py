"""Posts a message's parts as Telegram's messages, photos and documents."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from anyio import to_thread

from agentmesh.connector import Attachment, ConnectorError, Kind, Outbound
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.styled import Styled, split
from agentmesh_telegram.api import Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.markup import NO_PREVIEW, ROOM, keyboard, text_parameters

_MAX_PHOTO_BYTES = 10_000_000


async def send(bot: Bot, message: Outbound) -> None:
    parts = await to_thread.run_sync(parts_of, message, ROOM)

    async def post(number: int, part: Part, buttons: Mapping[str, str]) -> None:
        address: Json = bot.address(message.origin) | {"reply_markup": keyboard(buttons)}
        if number == 0 and message.origin.group and message.kind in (Kind.REPLY, Kind.NOTICE):
            address["reply_parameters"] = bot.reply_to(message.origin.message_id, address["chat_id"])
        if isinstance(part, Styled):
            return await _post_text(bot, address, part)
        try:
            await _post_file(bot, address, part, label(message))
        except Refusal as refusal:
            if refusal.says("too large", "too big"):
                size = f"It is too large ({len(part.data) / 1e6:.1f} MB)"
                raise ConnectorError(f"{size}: Telegram lets a bot send at most 50 MB.") from None
            raise

    async def probe() -> None:
        # A refusal is an answer too.
        with suppress(Refusal):
            await bot.api.call("getMe")

    await send_parts(bot.context, message, parts, post, probe=probe)


async def _post_text(bot: Bot, address: Json, chunk: Styled) -> None:
    try:
        await bot.call("sendMessage", address | text_parameters(chunk) | NO_PREVIEW)
    except Refusal as refusal:
        if not (chunk.spans and refusal.code == 400 and refusal.says("entit", "url")):
            raise
        for plain in split(chunk.plain(), ROOM):
            await _post_text(bot, address, plain)


async def _post_file(bot: Bot, address: Json, file: Attachment, head: Styled) -> None:
    parameters = {**address, "caption": head.text.strip() or None}
    if file.media_type in ("image/jpeg", "image/png") and len(file.data) <= _MAX_PHOTO_BYTES:
        try:
            await bot.call("sendPhoto", parameters, {"photo": file})
        except Refusal as refusal:
            # A picture that is too long or too wide still goes as a document.
            if refusal.code != 400:
                raise
        else:
            return
    await bot.call("sendDocument", parameters, {"document": file})
