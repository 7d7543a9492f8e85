"""Finds the parts of a text that are shown rather than said: code, quotations and links.

Text may be hostile and megabytes long, so no pattern here rescans what another attempt has passed.
Only fences are looked for in all of it; the dearer patterns see an excerpt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

#: Kana, Han and Hangul, as the inside of a character class.
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U000323af"
#: Stands where something was cut out, so that its line still has content.
HOLE = "\ufffc"

#: How many characters are read of a long text's start, of its end, and around the signs in between.
EXCERPT = 32_000
_AROUND_SIGN = 500
# The letters keep a word that was cut in two from passing for a mention.
_LEFT_OUT = "x\n\nx"

_ESCAPE = re.compile(r"\\\\?(?=[_.-])|[\u00ad\u2060]")
_HYPHEN = re.compile("[\u2010-\u2012\u2043\u2212\ufe63\uff0d]")

_MOST_FENCE_LINES = 20_000
_MAYBE_FENCE = re.compile(r"(?:```|~~~).*")
_FENCE = re.compile(r"[ \t]*+(?:(?:[-*+]|\d{1,9}[.)]) ++)?(`{3,}+(?![^`\n]*+`)|~{3,}+)(.*)")
_CODE_SPAN = r"(?<!`)(?P<ticks>`{1,4}+)(?!`).+?(?<!`)(?P=ticks)(?!`)"
# A link ends with its ASCII, because Chinese text goes on after it with no space.
_AFTER_DOMAIN = "|".join(rf"(?<=\.[a-z]{{{length}}}/)" for length in range(2, 7))
_LINK = rf"(?:://|/(?:{_AFTER_DOMAIN}))[!#-&(*-;=?-_a-~]*+"
_QUOTATIONS = (
    r"^[ \t]*+[>＞].*",
    # After a letter or a digit, a straight mark is an apostrophe or inches.
    r'(?<![a-z0-9])"[^"\n]*+(?:\n[^"\n]++){0,20}"',
    r"(?<![a-z0-9])'(?=\S)[^'\n]*+(?:(?<=[a-z])'[a-z][^'\n]*+){0,20}'(?![a-z0-9])",
    r"‘[^‘’\n]*+(?:(?<=[a-z])’[a-z][^‘’\n]*+){0,20}’",
    r"„[^„“”\n]*+[“”]",
    *(f"{left}[^{left}{right}]*+{right}" for left, right in ("“”", "「」", "『』", "«»", "＂＂")),
)
_CODE = re.compile(f"{_CODE_SPAN}|{_LINK}")
_CODE_AND_QUOTATIONS = re.compile("|".join((_CODE_SPAN, _LINK, *_QUOTATIONS)), re.MULTILINE)


def split_fences(text: str) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is a fenced block. An open fence runs to the end."""
    start, opener = 0, ""
    for count, marks in enumerate(_MAYBE_FENCE.finditer(text) if "```" in text or "~~~" in text else ()):
        line = text.rfind("\n", 0, marks.start()) + 1
        if count == _MOST_FENCE_LINES:
            # Pairing any more would take too long, so all up to the last fence counts as one block.
            end = max(text.rfind("```"), text.rfind("~~~")) + 3
            if not opener:
                yield text[start:line], False
            yield text[start if opener else line : end], True
            start, opener = end, ""
            break
        fence = _FENCE.match(text, line)
        if fence and not opener:
            yield text[start:line], False
            start, opener = line, fence[1]
        elif fence and fence[1].startswith(opener) and not fence[2].strip():
            yield text[start : fence.end()], True
            start, opener = fence.end(), ""
    yield text[start:], bool(opener)


def without_fences(text: str) -> str:
    """The text with a ``HOLE`` for each fenced block."""
    return "".join(HOLE if fenced else piece for piece, fenced in split_fences(text))


def fold(text: str) -> str:
    """The form in which names are compared: no case, no Markdown escapes, and one kind of hyphen."""
    return _HYPHEN.sub("-", _ESCAPE.sub("", text.casefold()))


def prose(text: str, *, keep_quotations: bool = False) -> str:
    """The text or its excerpt, folded, with a ``HOLE`` for each piece of code, link and quotation."""
    return (_CODE if keep_quotations else _CODE_AND_QUOTATIONS).sub(HOLE, _folded_excerpt(text))


# The router asks several things about one reply in a row.
@lru_cache(maxsize=2)
def _folded_excerpt(text: str) -> str:
    return fold(_excerpt(without_fences(text).replace("＠", "@"))).replace("\r\n", "\n")


def _excerpt(text: str) -> str:
    """The start, the end, and what stands around the first ``@`` signs in between."""
    if len(text) <= 3 * EXCERPT:
        return text
    pieces, read, room = [text[:EXCERPT]], EXCERPT, EXCERPT
    tail = len(text) - EXCERPT
    while read < len(text):
        sign = text.find("@", read - _AROUND_SIGN // 2, tail) if room > 0 else -1
        start, end = (
            (tail - _AROUND_SIGN, len(text)) if sign < 0 else (sign - _AROUND_SIGN, sign + _AROUND_SIGN)
        )
        pieces.append(text[read:end] if start <= read else _LEFT_OUT + text[start:end])
        read, room = end, room - len(pieces[-1])
    return "".join(pieces)
