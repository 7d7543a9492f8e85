"""Text with formatting beside it, and how it is cut into messages that Telegram accepts."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import attrs

MAX_UNITS = 4096
MAX_ENTITIES = 100

_SURROGATES = re.compile("[\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
# Telegram calls a message of nothing else empty.
_VISIBLE = re.compile(r"[^\s\u180e\u200b-\u200f\u202a-\u202e\u2060\u2800\u3164\ufeff\ufffc]")


@attrs.frozen
class Span:
    """One entity. It counts code points; only ``Styled.parameters`` counts as Telegram does."""

    type: str
    start: int
    end: int
    url: str = ""
    language: str = ""


@attrs.frozen
class Styled:
    text: str = ""
    spans: tuple[Span, ...] = ()

    def __add__(self, other: Styled) -> Styled:
        shift = len(self.text)
        moved = (attrs.evolve(span, start=span.start + shift, end=span.end + shift) for span in other.spans)
        return Styled(self.text + other.text, (*self.spans, *moved))

    def cut(self, start: int, end: int) -> Styled:
        clipped = (
            attrs.evolve(span, start=max(span.start, start) - start, end=min(span.end, end) - start)
            for span in self.spans
            if max(span.start, start) < min(span.end, end)
        )
        return Styled(self.text[start:end], tuple(clipped))

    def plain(self) -> Styled:
        """Without formatting, but with the addresses that its links hid."""
        text = self.text
        for span in sorted((span for span in self.spans if span.url), key=lambda span: -span.end):
            text = f"{text[: span.end]} ({span.url}){text[span.end :]}"
        return Styled(text)

    def parameters(self) -> dict[str, Any]:
        entities = [
            {
                "type": span.type,
                "offset": units(self.text[: span.start]),
                "length": units(self.text[span.start : span.end]),
                **({"url": span.url} if span.url else {}),
                **({"language": span.language} if span.language else {}),
            }
            for span in sorted(self.spans, key=lambda span: (span.start, -span.end))
        ]
        return {"text": self.text, "entities": entities or None}


def units(text: str) -> int:
    """The length in UTF-16."""
    return len(text.encode("utf-16-le")) // 2


def encodable(text: str) -> str:
    return _SURROGATES.sub("\ufffd", text)


def printable(text: str) -> str:
    """Without the characters that Telegram would refuse, or remove from under the entities."""
    return _CONTROLS.sub(" ", encodable(text).replace("\r\n", "\n").replace("\r", "\n"))


def split(styled: Styled, head: Styled = Styled()) -> Iterator[Styled]:
    """Messages within Telegram's limits, each opening with ``head``."""
    text, start = styled.text, 0
    while first := _VISIBLE.search(text, start):
        # Blank lines go; the indentation of the first line stays, unless it would fill the message.
        start = max(start, text.rfind("\n", start, first.start()) + 1, first.start() - 200)
        window = styled.cut(start, start + MAX_UNITS + 1)
        room = window.text.encode("utf-16-le")[: 2 * (MAX_UNITS - units(head.text))]
        end = len(room.decode("utf-16-le", "ignore"))
        starts = sorted(span.start for span in window.spans)
        if excess := starts[MAX_ENTITIES - len(head.spans) :]:
            end = max(1, min(end, excess[0]))
        if end < len(window.text):
            end = _break_before(window.text, end)
        if _VISIBLE.search(kept := window.text[:end].rstrip()):
            yield head + window.cut(0, len(kept))
        start += end


def _break_before(text: str, limit: int) -> int:
    """The best place to cut: after a paragraph, a line, a word or, failing those, a whole character."""
    for separator in ("\n\n", "\n"):
        if (found := text.rfind(separator, limit // 2, limit + 1)) > 0:
            return found
    if space := re.match(r"(?s).*\S(?=\s)", text[: limit + 1]):
        return min(space.end() + 1, limit)
    for end in range(limit, max(limit - 32, 0), -1):
        if text[end - 1] != "\u200d" and not _continues(text[end]):
            return end
    return limit


def _continues(character: str) -> bool:
    """Whether it belongs to the character before: an accent, a joiner or a skin tone."""
    return character == "\u200d" or unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk")
