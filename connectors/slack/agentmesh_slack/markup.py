"""Text to and from Slack. It goes out as rich text, since mrkdwn has no way to escape its own marks."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise

from agentmesh.kit.styled import Room, Span, Styled, encodable, utf16_length
from agentmesh_slack.api import Json

_STYLES = {"bold": "bold", "italic": "italic", "strikethrough": "strike", "code": "code"}
_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,;:!?'\")\]])")
_REFERENCE = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_MENTION = re.compile(r"<@([A-Z0-9]+)[|>]")
_MAX_BUTTONS = 25


def escape(text: str) -> str:
    """Every mention and ping is written in angle brackets."""
    return html.escape(text, quote=False)


#: Slack cuts a ``text`` at 4,000 characters.
ROOM = Room(length=3800, measure=lambda text: utf16_length(escape(text)), spans=100)


def content(styled: Styled, buttons: Mapping[str, str] | None = None) -> Json:
    """The arguments of a post or an edit. ``text`` is for notifications and for other programs."""
    blocks: list[Json] = [{"type": "rich_text", "elements": [*_paragraphs(styled)]}]
    elements = [
        {"type": "button", "text": _plain(label), "action_id": value, "value": value}
        for label, value in (buttons or {}).items()
    ]
    if elements:
        blocks.append({"type": "actions", "elements": elements[:_MAX_BUTTONS]})
    return {"text": escape(styled.text), "blocks": blocks, "parse": "none"}


def closed(message: Json, verdict: str) -> Json:
    """The arguments of the edit that puts a verdict in the place of a message's buttons."""
    kept = [block for block in message["blocks"] if block["type"] == "rich_text"]
    blocks = [*kept, {"type": "context", "elements": [_plain(verdict)]}]
    return {"text": escape(readable(message["text"], {})), "blocks": blocks, "parse": "none"}


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": escape(text)[:75], "emoji": False}


def _paragraphs(styled: Styled) -> Iterator[Json]:
    """Spans nest and rich text is flat, so the text is cut wherever one begins or ends."""
    cuts = sorted({0, len(styled.text), *(cut for span in styled.spans for cut in (span.start, span.end))})
    runs = [
        (styled.text[start:end], [span for span in styled.spans if span.start <= start < span.end])
        for start, end in pairwise(cuts)
    ]
    for (kind, start), group in groupby(runs, lambda run: _paragraph_of(run[1])):
        texts, spans = map(list, zip(*group, strict=True))
        if start is None:
            # A paragraph ends its own line.
            texts[-1] = texts[-1].removesuffix("\n")
            texts[0] = texts[0].removeprefix("\n")
        if elements := [each for run in zip(texts, spans, strict=True) for each in _elements(*run)]:
            yield {"type": f"rich_text_{kind}", "elements": elements}


def _paragraph_of(spans: list[Span]) -> tuple[str, int | None]:
    starts = {span.type: span.start for span in spans}
    if "pre" in starts:
        return "preformatted", starts["pre"]
    return ("quote", starts["blockquote"]) if "blockquote" in starts else ("section", None)


def _elements(text: str, spans: list[Span]) -> Iterator[Json]:
    style = {_STYLES[span.type]: True for span in spans if span.type in _STYLES}
    url = next((span.url for span in spans if span.url), "")
    is_prose = not url and not any(span.type in ("code", "pre") for span in spans)
    # Every second piece is a bare address, which rich text would not link by itself.
    for number, piece in enumerate(_ADDRESS.split(text) if is_prose else [text]):
        target = piece if number % 2 else url
        kind: Json = {"type": "link", "url": target} if target else {"type": "text"}
        if piece:
            yield kind | {"text": piece} | ({"style": style} if style else {})


def mentioned(text: str) -> list[str]:
    return [*dict.fromkeys(_MENTION.findall(text))]


def readable(text: str, handles: Mapping[str, str]) -> str:
    """A message's ``text`` as its writer typed it. ``handles`` are those of the users that it mentions."""

    def spell(found: re.Match[str]) -> str:
        target, label = found[1], found[2] or ""
        sign, name = target[0], target[1:]
        if sign == "@":
            return f"@{handles.get(name) or label or name}"
        if sign == "#":
            return f"#{label or name}"
        if sign == "!":
            return f"@{name}" if name.isalpha() else label or name
        # Slack makes a link of whatever looks like a host or a mail address.
        was_typed = label in (target, re.sub(r"^\w+:(//)?", "", target))
        return label if was_typed else f"[{label}]({target})" if label else target

    spelled = _REFERENCE.sub(spell, text)
    return encodable(spelled.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
