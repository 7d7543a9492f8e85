"""Styled text as the content of events."""

from __future__ import annotations

import html
import json
import re

from agentmesh.kit.styled import Room, Span, Styled, split
from agentmesh_matrix.api import Json

#: An event takes 65,536 bytes, and holds the text twice: plain and as HTML.
ROOM = Room(length=16_000, measure=lambda text: len(text.encode()))
# The rest is for what the servers add.
_MAX_CONTENT_BYTES = 58_000

_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "del", "code": "code", "blockquote": "blockquote"}
_INDENT = re.compile(r"(?<=\n) +")
# A block makes its own gap.
_AROUND_A_BLOCK = re.compile(r"(?:<br>){1,2}(?=<pre>|<blockquote>)|(</pre>|</blockquote>)(?:<br>){1,2}")


def contents_of(text: Styled) -> list[Json]:
    """One, unless markup makes it too large. The text then goes plain, with its links written out."""
    content = {"msgtype": "m.text", "body": text.plain().text}
    if text.spans:
        markup = _AROUND_A_BLOCK.sub(r"\1", text.render(_mark, _escape))
        content |= {"format": "org.matrix.custom.html", "formatted_body": markup}
    if len(json.dumps(content, ensure_ascii=False).encode()) <= _MAX_CONTENT_BYTES:
        return [content]
    return [{"msgtype": "m.text", "body": piece.text} for piece in split(text.plain(), ROOM)]


def quiet(content: Json) -> Json:
    """Without this key, "@room" or a person's name in the text would ping."""
    return content | {"m.mentions": {}}


def edit_of(event: str, content: Json) -> Json:
    return {
        "msgtype": "m.text",
        # For clients that know no edits.
        "body": f"* {content['body'][:500]}",
        "m.new_content": quiet(content),
        "m.relates_to": {"rel_type": "m.replace", "event_id": event},
    }


def _escape(text: str) -> str:
    text = _INDENT.sub(lambda spaces: "&nbsp;" * len(spaces[0]), html.escape(text, quote=False))
    return text.replace("\n", "<br>")


def _mark(span: Span, content: str) -> str:
    if span.type == "link":
        return f'<a href="{html.escape(span.url)}">{content}</a>'
    if span.type == "pre":
        language = f' class="language-{html.escape(span.language)}"' if span.language else ""
        code = content.replace("<br>", "\n").replace("&nbsp;", " ")
        return f"<pre><code{language}>{code}</code></pre>"
    return f"<{_TAGS[span.type]}>{content}</{_TAGS[span.type]}>"
