"""Posts a message as one or more parts, and remembers how far it got."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import attrs
from anyio import to_thread

from agentmesh.connector import Attachment, Kind, Outbound, Unavailable
from agentmesh_telegram.api import Json, Refusal, Unanswered
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.label import label
from agentmesh_telegram.markdown import render
from agentmesh_telegram.styled import MAX_UNITS, Styled, encodable, printable, split

MAX_CHUNKS = 10
_MAX_PHOTO_BYTES = 10_000_000
#: How often a part is sent when no answer says whether it was posted.
_MAX_DOUBTS = 2


async def deliver(bot: Bot, message: Outbound) -> None:
    store, key = bot.context.store, f"sent:{message.id}"
    parts = await to_thread.run_sync(_parts, message)
    record = await store.get(key) or {"parts": 0, "doubts": 0}
    while (done := record["parts"]) < len(parts):
        if record["doubts"]:
            # The last try must not be spent on an outage. A refusal is an answer too.
            with suppress(Refusal):
                await bot.api.call("getMe")
        address = bot.address(message.origin)
        if done == 0 and message.origin.group and message.kind in (Kind.REPLY, Kind.NOTICE):
            address["reply_parameters"] = bot.reply_to(message.origin.message_id, address["chat_id"])
        try:
            if isinstance(part := parts[done], Styled):
                await _post_text(bot, address, part)
            else:
                await _post_file(bot, address, part, label(message))
            record = {"parts": done + 1, "doubts": 0}
        except Refusal as refusal:
            # Otherwise the bot that was asked takes the message over.
            if message.origin.via in (None, "", bot.context.name) and isinstance(parts[done], Attachment):
                await _tell_of_unsent(bot, address, parts[done:], refusal)
            raise
        except Unanswered:
            record = {"parts": done, "doubts": record["doubts"] + 1}
            if record["doubts"] == _MAX_DOUBTS:
                bot.context.log.warning(
                    "Telegram twice gave no answer to part %d of a message of chain %s. It counts as posted.",
                    done + 1,
                    message.chain,
                )
                record = {"parts": done + 1, "doubts": 0}
        await store.put(key, record, expires=True)


def _parts(message: Outbound) -> list[Styled | Attachment]:
    head, start = label(message), message.text[: 2 * MAX_CHUNKS * MAX_UNITS]
    styled = Styled(printable(start)) if message.kind == Kind.NOTICE else render(start)
    parts: list[Styled | Attachment] = [*islice(split(styled, head), MAX_CHUNKS + 1)]
    if len(parts) > MAX_CHUNKS or start != message.text:
        parts[1:] = [Attachment("whole-message.md", encodable(message.text).encode())]
    for file in message.attachments:
        name = " ".join(printable(file.name).split())[-200:] or "file"
        # Telegram takes no empty file.
        parts.append(attrs.evolve(file, name=name) if file.data else head + Styled(f"({name} is empty)"))
    return parts


async def _post_text(bot: Bot, address: Json, chunk: Styled) -> None:
    try:
        await bot.call(
            "sendMessage", {**address, **chunk.parameters(), "link_preview_options": {"is_disabled": True}}
        )
    except Refusal as refusal:
        if not (chunk.spans and refusal.code == 400 and refusal.says("entit", "url")):
            raise
        for plain in split(chunk.plain()):
            await _post_text(bot, address, plain)


async def _tell_of_unsent(
    bot: Bot, address: Json, parts: Sequence[Styled | Attachment], refusal: Refusal
) -> None:
    """A chat that takes no files may still take text, and would otherwise miss them unawares."""
    names = ", ".join(part.name for part in parts if isinstance(part, Attachment))
    with suppress(Refusal, Unavailable):
        for chunk in split(Styled(printable(f"Could not send {names}. {refusal}"))):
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
