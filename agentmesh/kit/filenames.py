"""Keeps a file's name a name, wherever a chat shows it. Ordinary names stay as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable

__all__ = ["MAX_NAME_LENGTH", "bare", "in_markdown", "in_text"]

MAX_NAME_LENGTH = 255

# Controls, line breaks, halves of characters, and the marks that make "fdp.exe" read as "exe.pdf".
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")
_MENTION = re.compile("(?<![A-Za-z0-9])[@\uff20]")
_MARKUP = re.compile(r"[`<]|\]\(|~~|\*.*\*|\b_.*_\b")


def bare(name: str) -> str:
    """Without its folders, and on one line: a name to send a file under."""
    last = _UNSEEN.sub(" ", re.split(r"[/\\]", name)[-1])[-MAX_NAME_LENGTH:].strip()
    return last if last.strip(". ") else "file"


def in_text(name: str) -> str:
    """For plain text, where platforms find mentions by themselves."""
    return _MENTION.sub("_", bare(name))


def in_markdown(names: Iterable[str]) -> str:
    """A list with commas. The names are code if they could be read as markup, alone or together."""
    shown = [in_text(name) for name in names]
    if _MARKUP.search(", ".join(shown)):
        shown = ["`" + name.replace("`", "'") + "`" for name in shown]
    return ", ".join(shown)
