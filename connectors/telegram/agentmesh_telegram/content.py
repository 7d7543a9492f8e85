"""What a Telegram message says and carries, as Markdown and files."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from agentmesh.kit.downloads import File
from agentmesh.kit.filenames import in_text
from agentmesh.kit.styled import encodable, printable
from agentmesh_telegram.api import Json

#: The name and type of each kind of file, where the message gives none. An animation is also a document.
_FILES = {
    "photo": ("photo.jpg", "image/jpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
    "document": ("file", ""),
}
#: Where rich blocks and rich text keep their words, in reading order. New types keep appearing.
_RICH_KEYS = (
    *("label", "summary", "text", "alternative_text", "expression"),
    *("blocks", "items", "cells", "caption", "credit"),
)


def file_of(message: Json) -> File | None:
    for kind, (name, media_type) in _FILES.items():
        if found := message.get(kind):
            if kind == "photo":
                found = max(found, key=lambda size: size["width"] * size["height"])
                name = f"photo-{message.get('message_id', 0)}.jpg"
            name, media_type = encodable(found.get("file_name", name)), found.get("mime_type", media_type)
            return File(found["file_id"], name, encodable(media_type), int(found.get("file_size", 0)))
    return None


def command_of(message: Json) -> tuple[str, str] | None:
    """The command that the sender opens the message with, and the bot that it names or "", in lower case."""
    entities = [*message.get("entities", ()), *message.get("caption_entities", ())]
    for entity in () if "forward_origin" in message else entities:
        if entity["type"] == "bot_command" and not entity["offset"]:
            written = (message.get("text") or message["caption"])[1 : entity["length"]]
            name, _, bot = written.lower().partition("@")
            return name, bot
    return None


def credited(message: Json, text: str) -> str:
    """The text as a quotation shows it: with the name of its file, and the author of a forward."""
    file = file_of(message)
    lines = [line for line in (text, file and f"[{in_text(file.name)}]") if line]
    if lines and (origin := message.get("forward_origin")):
        source = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
        name = name_of(source) or origin.get("sender_user_name") or "somebody"
        signature = f" ({origin['author_signature']})" if "author_signature" in origin else ""
        lines.insert(0, " ".join(printable(f"Forwarded from {name}{signature}:").split()))
    return "\n".join(lines)


def name_of(who: Json) -> str:
    """Of a user, a group or a channel."""
    return encodable(who.get("title") or f"{who.get('first_name', '')} {who.get('last_name', '')}".strip())


def text_of(message: Json, own_ids: Collection[str]) -> str:
    if "rich_message" in message:
        text = _flatten(message["rich_message"], own_ids).strip()
    elif "text" in message:
        text = _with_entities(message["text"], message.get("entities", ()), own_ids)
    elif "caption" in message:
        text = _with_entities(message["caption"], message.get("caption_entities", ()), own_ids)
    elif sticker := message.get("sticker"):
        text = f"[sticker {sticker.get('emoji', '')}]"
    elif place := message.get("location"):
        text = f"[location {place['latitude']}, {place['longitude']}]"
    else:
        text = ""
    return encodable(text)


def _with_entities(text: str, entities: Collection[Json], own_ids: Collection[str]) -> str:
    """Writes out the entities that change the meaning: code, quotations, hidden addresses, mentions."""
    encoded = text.encode("utf-16-le", "surrogatepass")

    def between(start: int, end: int | None) -> str:
        return encoded[2 * start : end if end is None else 2 * end].decode("utf-16-le", "replace")

    pieces, position = [], 0
    for entity in sorted(entities, key=lambda entity: (entity["offset"], -entity["length"])):
        start, end = entity["offset"], entity["offset"] + entity["length"]
        if start < position:
            # Within one that is written out already.
            pieces += [f"({entity['url']})\n"] if "url" in entity else []
        elif (marked := _mark(between(start, end), entity, own_ids)) != between(start, end):
            pieces += [between(position, start), marked]
            position = end
    return "".join([*pieces, between(position, None)]).strip("\n")


def _mark(text: str, node: Json, own_ids: Collection[str]) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    match node.get("type"):
        case "text_mention" if str(node["user"]["id"]) in own_ids and "username" in node["user"]:
            return f"@{node['user']['username']}"
        case "mention" if "username" in node:
            return f"@{node['username'].lstrip('@')}"
        case "text_link" | "url" if node.get("url", text) != text:
            return f"[{text}]({node['url']})"
        case "code":
            return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
        case "pre":
            fence = ticks.ljust(3, "`")
            return f"\n{fence}{node.get('language') or ''}\n{text}\n{fence}\n"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            return "\n" + "".join(f"> {line}\n" for line in text.split("\n"))
    return text


def _flatten(node: Any, own_ids: Collection[str], key: str = "") -> str:
    if isinstance(node, list):
        # A table's cells are a list of rows.
        separator = {"blocks": "\n", "items": "\n", "cells": "\n", "row": " | "}.get(key, "")
        return separator.join(_flatten(child, own_ids, "row" if key == "cells" else "") for child in node)
    if isinstance(node, dict):
        words = (_flatten(node[key], own_ids, key) for key in _RICH_KEYS if key in node)
        return _mark((" " if "label" in node else "\n").join(filter(None, words)), node, own_ids)
    return node if isinstance(node, str) else ""
