"""Keeps anyone's text from acting on the terminal or the Markdown that shows it."""

from __future__ import annotations

import re

#: Control codes but for tab and newline, overrides of the writing direction, and halves of characters.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with anything that a terminal would obey spelled out."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def fenced(text: str) -> str:
    """A Markdown block that shows the text as it is, and that the text can't close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{printable(text)}\n{fence}"
