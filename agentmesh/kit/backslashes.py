"""Tells Markdown's escapes from the backslashes of paths, formulas and patterns, which a parser would eat."""

from __future__ import annotations

import re

__all__ = ["hide", "restore"]

_MARKS, _STAND_INS = "\\*_~|", "\x01\x02\x03\x04\x05"
_HIDDEN, _RESTORED = str.maketrans(_MARKS, _STAND_INS), str.maketrans(_STAND_INS, _MARKS)

_FORMULA = re.compile(
    r"""\\\( (?: [^\\\n] | \\[^()] )*+ \\\)
      | \\\[ (?: [^\\\n] | \\[^\[\]] | \n(?!\n) )*+ \\\]
      | \$\$ (?=[^$]*\\) (?: [^$\n] | \n(?!\n) )*+ \$\$
      | \$ (?=[^$\n]*\\) (?!\s) [^$\n]*+ (?<!\s) \$ (?!\d)""",
    re.VERBOSE,
)
# Only ASCII, since some scripts put no space between a path and the prose around it.
_WORD = re.compile(r"[!-~]+")
_BLOCK_ESCAPE = re.compile(r"(?:\\[#>+-])+|\d+\\[.)]")
# A backslash before what is no mark, after a drive or a folder's shorthand, or before a star within a word.
_NO_ESCAPE = re.compile(r"\\(?![*_~`])|(?:\b[A-Za-z]:|^\W*[.~]|%)\\|\w\\\*(?:\.?\w|\*\\)")
# The marks beside a backslash belong to its word, but for the stars that end a bold stretch.
_BESIDE = re.compile(r"\\(?:(?!\*\*(?![\w\\]|\.\w))[*_~|]+)?|(?<=[^*_~])[*_~](?=\\)")


def hide(markdown: str) -> str:
    """Puts control characters, of which the text must have none, for what is not to be read as markup."""
    source = _FORMULA.sub(_hidden, markdown)
    return "\n".join(_hide_in_line(line) if "\\" in line else line for line in source.split("\n"))


def restore(text: str) -> str:
    return text.translate(_RESTORED)


def _hide_in_line(line: str) -> str:
    indent = len(line) - len(line.lstrip())

    def in_word(word: re.Match[str]) -> str:
        if not _NO_ESCAPE.search(word[0]) or (word.start() == indent and _BLOCK_ESCAPE.fullmatch(word[0])):
            return word[0]
        return _BESIDE.sub(_hidden, word[0])

    if line.startswith("|", indent):
        # A cell has no other way to hold a bar.
        line = line.replace("\\|", "|".translate(_HIDDEN))
    return _WORD.sub(in_word, line)


def _hidden(found: re.Match[str]) -> str:
    return found[0].translate(_HIDDEN)
