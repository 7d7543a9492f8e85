"""Finds the parts of a text that are shown rather than said: code, quotations and links.

Text may be hostile and megabytes long, so no pattern here rescans what another attempt has passed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

#: Stands where something was cut out, so that its line still has content.
HOLE = "\ufffc"

_FENCE = re.compile(r"^[ \t]*+(?:(?:[-*+]|\d{1,9}[.)]) ++)?(`{3,}+(?![^`\n]*+`)|~{3,}+)(.*)", re.MULTILINE)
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
    if "```" in text or "~~~" in text:
        for fence in _FENCE.finditer(text):
            if not opener:
                yield text[start : fence.start()], False
                start, opener = fence.start(), fence[1]
            elif fence[1].startswith(opener) and not fence[2].strip():
                yield text[start : fence.end()], True
                start, opener = fence.end(), ""
    yield text[start:], bool(opener)


def prose(text: str, *, keep_quotations: bool = False) -> str:
    """The text case-folded, with a ``HOLE`` for each piece of code, link and quotation."""
    folded = text.casefold().replace("＠", "@").replace("\r\n", "\n")
    unfenced = "".join(HOLE if fenced else piece for piece, fenced in split_fences(folded))
    return (_CODE if keep_quotations else _CODE_AND_QUOTATIONS).sub(HOLE, unfenced)
