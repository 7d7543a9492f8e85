"""Turns DingTalk's messages into what the mesh takes."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from agentmesh.connector import Inbound
from agentmesh.kit.downloads import File
from agentmesh.kit.parts import author
from agentmesh.kit.styled import encodable
from agentmesh_dingtalk.api import NAMELESS, Json

_DIRECT = "1"


class Said(NamedTuple):
    """A message, its files, and those of the message that it replies to."""

    inbound: Inbound
    files: list[File]
    quoted_files: list[File]


def group_of(message: Json) -> str | None:
    return None if str(message["conversationType"]) == _DIRECT else str(message["conversationId"])


def read(message: Json, self_id: str) -> Said:
    kind, group = message["msgtype"], group_of(message)
    body = message.get("text" if kind == "text" else "content") or {}
    text, files = _content(kind, body)
    inbound = Inbound(
        text=text,
        quoted="" if text or files or kind == "text" else _unreadable(kind, body),
        peer=message["senderStaffId"],
        name=encodable(message.get("senderNick") or ""),
        group=group,
        id=message["msgId"],
        # Only the bots that it mentions get a message, so none may leave an agent for another to call.
        shared_id=group is not None,
        mentioned=bool(message.get("isInAtList", True)),
        sent=int(message["createAt"]) / 1000,
    )
    replied = body.get("repliedMsg")
    if not replied:
        return Said(inbound, files, [])
    words, quoted_files = _content(replied.get("msgType"), replied.get("content") or {})
    is_ours = replied.get("senderId") == message["chatbotUserId"]
    inbound = attrs.evolve(
        inbound,
        quoted=words or ("" if quoted_files else "[a message whose words DingTalk does not pass on]"),
        replied_agent=author(words) if is_ours else None,
        replied_peer=self_id if is_ours else replied.get("senderId"),
    )
    return Said(inbound, files, quoted_files)


def _content(kind: str | None, body: Json) -> tuple[str, list[File]]:
    """The same text is ``content`` in one place and ``text`` in another."""
    if kind == "richText":
        pieces = body["richText"]
        text = "".join(piece.get("text") or piece.get("content") or "" for piece in pieces)
        files = [_file("picture", piece) for piece in pieces if "downloadCode" in piece]
    else:
        text = body.get("content") or body.get("text") or body.get("recognition") or ""
        files = [_file(kind, body)] if "downloadCode" in body else []
    return encodable(text).strip(), files


def _file(kind: str | None, body: Json) -> File:
    code = str(body["downloadCode"])
    if kind == "picture":
        return File(NAMELESS + code, "picture")
    usual = {"audio": "voice", "video": f"video.{body.get('videoType', 'mp4')}"}.get(kind or "", "file")
    return File(code, encodable(body.get("fileName") or usual))


def _unreadable(kind: str, body: Json) -> str:
    """Forwarded messages come with a summary."""
    return encodable(f"[a message of the type {kind}]\n{body.get('summary') or ''}").strip()
