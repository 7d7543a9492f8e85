"""Text with formatting beside it, and how it is cut into messages that a platform accepts."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Literal

import attrs

__all__ = ["Room", "Span", "Style", "Styled", "encodable", "printable", "split", "utf16_length"]

Style = Literal["bold", "italic", "strikethrough", "code", "pre", "blockquote", "link"]

_SURROGATES = re.compile("[\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
# Platforms call a message of nothing else empty.
_VISIBLE = re.compile(r"[^\s\u180e\u200b-\u200f\u202a-\u202e\u2060\u2800\u3164\ufeff\ufffc]")


@attrs.frozen
class Span:
    """One stretch of formatting, counted in code points. It lies within another span or beside it."""

    type: Style
    start: int
    end: int
    url: str = ""
    language: str = ""


@attrs.frozen
class Styled:
    """Text, and the tree of spans over it. Of two spans over the same text, the inner comes first."""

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

    def render(self, mark: Callable[[Span, str], str], escape: Callable[[str], str]) -> str:
        """In a platform's markup. ``escape`` gets all text; ``mark`` gets a span and its rendered content."""
        # The next to begin comes last.
        ahead = sorted(self.spans, key=lambda span: (-span.start, span.end))

        def between(start: int, end: int) -> str:
            pieces = []
            while ahead and ahead[-1].start < end:
                span = ahead.pop()
                pieces += [escape(self.text[start : span.start]), mark(span, between(span.start, span.end))]
                start = span.end
            return "".join([*pieces, escape(self.text[start:end])])

        return between(0, len(self.text))


@attrs.frozen(kw_only=True)
class Room:
    """What one message of a platform holds."""

    length: int
    #: How the platform counts a text's length. Each character counts for at least one.
    measure: Callable[[str], int] = len
    #: None if there is no limit.
    spans: int | None = None


def utf16_length(text: str) -> int:
    """A ``measure`` for the platforms that count as JavaScript does."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def encodable(text: str) -> str:
    """Without the halves of surrogate pairs, which JSON can carry and UTF-8 can't."""
    return _SURROGATES.sub("\ufffd", text)


def printable(text: str) -> str:
    """Without the characters that a platform would refuse, or remove from under the spans."""
    return _CONTROLS.sub(" ", encodable(text).replace("\r\n", "\n").replace("\r", "\n"))


def split(styled: Styled, room: Room, head: Styled = Styled()) -> Iterator[Styled]:
    """Messages that fit the room, each opening with ``head``."""
    text, start = styled.text, 0
    while first := _VISIBLE.search(text, start):
        # Blank lines go; the indentation of the first line stays, unless it would fill the message.
        start = max(start, text.rfind("\n", start, first.start()) + 1, first.start() - 200)
        window = styled.cut(start, start + room.length + 1)
        end = max(1, _fitting(window.text, room.length - room.measure(head.text), room.measure))
        starts = sorted(span.start for span in window.spans)
        if room.spans is not None and (excess := starts[room.spans - len(head.spans) :]):
            end = max(1, min(end, excess[0]))
        if end < len(window.text):
            end = _break_before(window.text, end)
        if _VISIBLE.search(kept := window.text[:end].rstrip()):
            yield head + window.cut(0, len(kept))
        start += end


def _fitting(text: str, length: int, measure: Callable[[str], int]) -> int:
    """How many of its characters are within the length."""
    return bisect_right(range(1, len(text) + 1), length, key=lambda end: measure(text[:end]))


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
