"""Posts a message's parts as Telegram's messages, photos and documents."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from anyio import to_thread

from agentmesh.connector import Attachment, Kind, Outbound, Unavailable
from agentmesh.kit.delivery import deliver, start_over
from agentmesh.kit.filenames import in_text
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.questions import buttons_of
from agentmesh.kit.styled import Styled, printable, split
from agentmesh_telegram.api import Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.markup import NO_PREVIEW, ROOM, keyboard, text_parameters

_MAX_PHOTO_BYTES = 10_000_000


async def send(bot: Bot, message: Outbound) -> None:
    parts = await to_thread.run_sync(parts_of, message, ROOM)
    too_large: list[Refusal] = []

    async def post(number: int, part: Part) -> None:
        address = bot.address(message.origin)
        if number == 0 and message.origin.group and message.kind in (Kind.REPLY, Kind.NOTICE):
            address["reply_parameters"] = bot.reply_to(message.origin.message_id, address["chat_id"])
        if number == len(parts) - 1:
            address["reply_markup"] = keyboard(buttons_of(message))
        if isinstance(part, Styled):
            return await _post_text(bot, address, part)
        try:
            await _post_file(bot, address, part, label(message))
        except Refusal as refusal:
            if message.origin.via not in (None, "", bot.context.name):
                raise  # The bot that was asked takes the message over.
            if not refusal.says("too large", "too big"):
                await _tell_of_unsent(bot, address, parts[number:], str(refusal))
                raise
            # The files after it may well fit.
            too_large.append(refusal)
            cause = (
                f"It is too large ({len(part.data) / 1e6:.1f} MB): Telegram lets a bot send at most 50 MB."
            )
            await _post_text(bot, address, Styled(f"Could not send {in_text(part.name)}. {cause}"))

    async def probe() -> None:
        # A refusal is an answer too.
        with suppress(Refusal):
            await bot.api.call("getMe")

    await deliver(bot.context, message, parts, post, probe=probe)
    if too_large:
        # The mesh sets the message aside, for a server that takes more.
        await start_over(bot.context, message)
        raise too_large[0]


async def _post_text(bot: Bot, address: Json, chunk: Styled) -> None:
    try:
        await bot.call("sendMessage", address | text_parameters(chunk) | NO_PREVIEW)
    except Refusal as refusal:
        if not (chunk.spans and refusal.code == 400 and refusal.says("entit", "url")):
            raise
        for plain in split(chunk.plain(), ROOM):
            await _post_text(bot, address, plain)


async def _tell_of_unsent(bot: Bot, address: Json, parts: Sequence[Part], cause: str) -> None:
    """A chat that takes no files may still take text, and would otherwise miss them unawares."""
    names = ", ".join(in_text(part.name) for part in parts if isinstance(part, Attachment))
    with suppress(Refusal, Unavailable):
        for chunk in split(Styled(printable(f"Could not send {names}. {cause}")), ROOM):
            await _post_text(bot, address, chunk)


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
