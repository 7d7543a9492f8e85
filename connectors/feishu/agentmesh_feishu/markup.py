"""Text as the nodes of a post, or as a card. Neither is parsed, so nothing becomes markup by accident."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from itertools import pairwise

from agentmesh.kit.questions import rows_of
from agentmesh.kit.styled import Room, Span, Styled, split
from agentmesh_feishu.api import Json

# A request may have 30 KB.
_MAX_BYTES = 28_000
_STYLES = {"bold": "bold", "italic": "italic", "strikethrough": "lineThrough"}
_AT = re.compile(r"<(?=at\b)", re.IGNORECASE)


def dumped(content: Json | str) -> str:
    """A message's content is JSON inside a string of the request's JSON."""
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _defused(text: str) -> str:
    """Feishu takes <at ...> for a mention even in plain text, and has no switch for that."""
    return _AT.sub("<\u200b", text)


def _bytes_on_the_wire(content: Json | str) -> int:
    return len(dumped(dumped(content)).encode())


#: The rest is for the nodes that its spans need.
ROOM = Room(length=12_000, measure=lambda text: _bytes_on_the_wire(_defused(text)), spans=80)


def fitted(piece: Styled, head: Styled) -> list[Styled]:
    """The piece, which opens with ``head``, or plain pieces if its links' addresses make it too large."""
    if max(_bytes_on_the_wire(post(piece)), ROOM.measure(piece.plain().text) + 8000) <= _MAX_BYTES:
        return [piece]
    return [*split(piece.cut(len(head.text), len(piece.text)).plain(), ROOM, head)]


def post(styled: Styled) -> Json:
    """A block of code needs a row of its own. All else shares one, with its line breaks."""
    rows, start = [], 0
    for block in sorted((span for span in styled.spans if span.type == "pre"), key=lambda span: span.start):
        code = {"tag": "code_block", "text": _defused(styled.text[block.start : block.end])}
        if block.language.isalnum():
            code["language"] = block.language.upper()
        rows += [_row(styled.cut(start, block.start)), [code]]
        start = block.end
    rows.append(_row(styled.cut(start, len(styled.text))))
    return {"zh_cn": {"content": [row for row in rows if row]}}


def _row(styled: Styled) -> list[Json]:
    styled = styled.cut(len(styled.text) - len(styled.text.lstrip("\n")), len(styled.text.rstrip()))
    edges = {0, len(styled.text), *(edge for span in styled.spans for edge in (span.start, span.end))}
    return [
        _node(
            styled.text[start:end], start, [span for span in styled.spans if span.start <= start < span.end]
        )
        for start, end in pairwise(sorted(edges))
    ]


def _node(text: str, start: int, spans: list[Span]) -> Json:
    node: Json = {"tag": "text"}
    # A post has no inline code and no quotations, so those keep their marks.
    for span in spans:
        if span.type == "code":
            text = f"`{text}`"
        elif span.type == "blockquote":
            text = ("> " if span.start == start else "") + text.replace("\n", "\n> ")
        elif span.type == "link":
            node |= {"tag": "a", "href": span.url}
    if styles := sorted({_STYLES[span.type] for span in spans if span.type in _STYLES}):
        node["style"] = styles
    return node | {"text": _defused(text)}


def card(text: str, buttons: Mapping[str, str], key: str = "") -> Json:
    """Plain text over buttons. A press brings back the button's value and the ``key``."""

    def plain(words: str) -> Json:
        return {"tag": "plain_text", "content": _defused(words)}

    def button(label: str) -> Json:
        value = {"choice": buttons[label], "card": key}
        return {"tag": "button", "type": "default", "text": plain(label), "value": value}

    rows = [{"tag": "action", "actions": [*map(button, row)]} for row in rows_of(buttons, width=75, most=3)]
    return {
        # Only a card that all see alike can be changed later.
        "config": {"update_multi": True, "enable_forward": False},
        "elements": [{"tag": "div", "text": plain(text)}, *rows],
    }
