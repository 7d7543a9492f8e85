"""What an event's content says, for an agent to read."""

from __future__ import annotations

import html
import re
from collections.abc import Collection
from urllib.parse import unquote

from agentmesh.connector import COMMANDS
from agentmesh.kit.downloads import File
from agentmesh_matrix.api import Json

_FILES = ("m.file", "m.image", "m.audio", "m.video")
# Older clients open a reply with a copy of what it replies to.
_COPY = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*+\n")
_PERSON = r"https://matrix\.to/#/((?:@|%40)[^\s\"'?)]{1,765})"
_PILL = re.compile(rf"<a [^<>]{{0,100}}?href=[\"']{_PERSON}[^<>]{{0,500}}>([^<]{{1,500}})</a>")
_LINK = re.compile(rf"\[[^\]\n]{{1,255}}\]\({_PERSON}[^\s)]{{0,500}}\)")
# Clients keep "/" for their own commands.
_COMMAND = re.compile(rf"\A(\s*+(?:@\S++\s++)*+)!(?=(?:{'|'.join(COMMANDS)})(?!\S))", re.IGNORECASE)


def handle(user: str) -> str:
    """The name of "@name:server"."""
    return user[1:].partition(":")[0]


def without_nulls(content: Json) -> Json:
    """Bridges and bots write null for a key that they don't use."""
    return {key: value for key, value in content.items() if value is not None}


def as_edited(event: Json) -> Json:
    edit = event.get("unsigned", {}).get("m.relations", {}).get("m.replace", {})
    return without_nulls(edit.get("content", {}).get("m.new_content") or event["content"])


def thread_of(content: Json) -> str | None:
    relation = content.get("m.relates_to", {})
    return relation["event_id"] if relation.get("rel_type") == "m.thread" else None


def words_of(content: Json) -> str:
    """Empty for an event that was deleted, and for a file with no caption."""
    kind, body = content.get("msgtype"), content.get("body", "")
    if not isinstance(body, str):
        raise TypeError("A body is text.")
    if kind in _FILES and content.get("filename") in (None, body):
        return ""
    if kind == "m.location":
        return f"[A location: {content['geo_uri']}]"
    return _COPY.sub("", body) if "m.in_reply_to" in content.get("m.relates_to", {}) else body


def files_of(content: Json) -> list[File]:
    if content.get("msgtype") not in _FILES:
        return []
    about, name = content.get("info") or {}, content.get("filename") or content["body"] or "file"
    return [
        File(
            str(content.get("url")), str(name), str(about.get("mimetype") or ""), int(about.get("size") or 0)
        )
    ]


def request_in(content: Json, our_bots: Collection[str], replied_to: str | None) -> str:
    """The words, with "@name" for each mention of one of our bots. The body has only a display name."""

    def linked(link: re.Match[str]) -> str:
        return f"@{handle(user)}" if (user := unquote(link[1])) in our_bots else link[0]

    text = _LINK.sub(linked, words_of(content))
    markup = content.get("formatted_body", "").rpartition("</mx-reply>")[2]
    shown = {unquote(user): html.unescape(name) for user, name in _PILL.findall(markup)}
    # A reply mentions the author of what it replies to, also where that bot spoke for another agent.
    listed = [user for user in content.get("m.mentions", {}).get("user_ids", ()) if user != replied_to]
    for bot in sorted(bot for bot in our_bots if bot in shown or bot in listed):
        mention = f"@{handle(bot)}"
        if re.search(rf"{re.escape(mention)}(?![\w-])", text):
            continue
        # Inside a word, it would be no mention.
        if bot in shown and (name := re.search(rf"(?<![\w@]){re.escape(shown[bot])}(?![\w-]|[./]\w)", text)):
            text = f"{text[: name.start()]}{mention}{text[name.end() :]}"
        else:
            text = f"{mention} {text}"
    return _COMMAND.sub(r"\1/", text)
