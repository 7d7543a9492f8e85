"""Text as one of DingTalk's templates: plain where it has no formatting, and else escaped Markdown."""

from __future__ import annotations

import re
from urllib.parse import quote

from agentmesh.connector import Attachment, Outbound
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.styled import Room, Span, Styled, split
from agentmesh_dingtalk.api import Post, dumped

# DingTalk's own connector cuts here.
_ROOM = Room(length=2000)
_MAX_BYTES = 15_000
_TITLE_LENGTH = 40

_MARKS = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# A "!" would make a picture of the link after it, which every reader's app would fetch.
_SPECIAL = re.compile(r"[\\`*_~|\[\]&<>]|!\Z")
_ADDRESS = re.compile(r"(https?://[\w%/:?#@!$&*+,;=.~-]*[\w/=])", re.ASCII)
_BLOCK_START = re.compile(r"(?=[-+=#]|\d+[.)])")
_NO_WIDTH = "\u200b"
# Stands for a line break that must get no hard break and no guard. Styled text has no control characters.
_KEPT_BREAK = "\0"


def parts_for(message: Outbound) -> list[Part]:
    """Each text among them fits one post."""
    head = label(message)
    parts: list[Part] = []
    for part in parts_of(message, _ROOM):
        if isinstance(part, Attachment):
            # A file has no caption, so its author is named before it.
            parts += [head, part] if head.text and not parts else [part]
        elif len(dumped(post_of(part, head)[1]).encode()) <= _MAX_BYTES:
            parts.append(part)
        else:
            parts += split(part.cut(len(head.text), len(part.text)).plain(), _ROOM, head)
    return parts


def post_of(piece: Styled, head: Styled) -> Post:
    """A label alone is no reason for Markdown: only a reply to plain text brings the quoted words along."""
    if all(span.end <= len(head.text) for span in piece.spans):
        return "sampleText", {"content": piece.text.rstrip()}
    # The list of chats shows the title.
    title = " ".join(piece.text.split())[:_TITLE_LENGTH]
    return "sampleMarkdown", {"title": title, "text": _render(piece)}


def _render(styled: Styled) -> str:
    def mark(span: Span, content: str) -> str:
        raw = styled.text[span.start : span.end]
        fence = "`" * (1 + max(map(len, re.findall("`+", raw)), default=0))
        own_line = "" if styled.text[: span.start][-1:] in ("", "\n") else _KEPT_BREAK
        match span.type:
            case "pre":
                fence = fence.ljust(3, "`")
                return own_line + _KEPT_BREAK.join([fence, *raw.split("\n"), fence])
            case "code":
                return f"{fence} {raw} {fence}" if "`" in raw else f"`{raw}`"
            case "blockquote":
                quoted = _lines(content).replace("\n", f"{_KEPT_BREAK}> ")
                return f"{own_line}> {quoted}{_KEPT_BREAK}"
            case "link":
                return _link(raw, span.url)
        return _emphasised(content, _MARKS[span.type])

    return _lines(styled.render(mark, _escape_with_addresses))


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), text)


def _escape_with_addresses(text: str) -> str:
    """A bare address becomes a link, so that no escape ends up in what is opened."""
    pieces = enumerate(_ADDRESS.split(text))
    return "".join(_link(piece, piece) if number % 2 else _escape(piece) for number, piece in pieces)


def _link(text: str, url: str) -> str:
    return f"[{_escape(text)}]({quote(url, safe='%/:?#@!$&*+,;=')})"


def _emphasised(content: str, mark: str) -> str:
    """Between a letter and punctuation or a space, a mark would be shown and not obeyed."""
    first, last = ("" if edge.isalnum() else _NO_WIDTH for edge in (content[:1], content[-1:]))
    return f"{mark}{first}{content}{last}{mark}"


def _lines(markdown: str) -> str:
    """Keeps each line break and indentation, and keeps a line's first marks from opening a block."""

    def guarded(line: str) -> str:
        words = line.lstrip(" \t")
        indent = "\xa0" * len(line[: len(line) - len(words)].expandtabs(4))
        return indent + (_NO_WIDTH if _BLOCK_START.match(words) else "") + words

    return "  \n".join(map(guarded, markdown.split("\n"))).replace(_KEPT_BREAK, "\n")
