"""Tells Markdown's escapes from the backslashes of paths, formulas and patterns, which a parser would eat."""

from __future__ import annotations

import re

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
# Between two backslashes stands a folder, in any script.
_WORD = re.compile(r"(?:\\[\w.()-]++(?=\\)|[!-~])+")
_BLOCK_ESCAPE = re.compile(r"(?:\\[#>+-])+|\d+\\[.)]")
# A price, or the end of a sentence.
_PROSE_ESCAPE = re.compile(r"[(*~]*\\\$\d[^\\]*|[A-Za-z0-9]+\\[.!]")
# The name of a folder may hold a few spaces.
_PATH_SO_FAR = re.compile(r"\\[^\W_][\w()-]*+(?: [\w()-]++){0,3} \w*$")
_LONGEST_FOLDER = 80
# A backslash before what is no mark, after a drive or a folder's shorthand, before a star within a word,
# or in a shrug.
_NO_ESCAPE = re.compile(r"\\(?![*_~`])|(?:\b[A-Za-z]:|^\W*[.~]|%)\\|\w\\\*(?:\.?\w|\*\\)|^\\_\($")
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
        text, start = word[0], word.start()
        if (
            "\\" not in text
            or _PROSE_ESCAPE.fullmatch(text)
            or (start == indent and _BLOCK_ESCAPE.fullmatch(text))
        ):
            return text
        has_a_name = text[0].isalnum() or line[start - 1 : start].isalnum()
        in_path = has_a_name and _PATH_SO_FAR.search(line, max(0, start - _LONGEST_FOLDER), start)
        return _BESIDE.sub(_hidden, text) if in_path or _NO_ESCAPE.search(text) else text

    if line.startswith("|", indent):
        # A cell has no other way to hold a bar.
        line = line.replace("\\|", "|".translate(_HIDDEN))
    return _WORD.sub(in_word, line)


def _hidden(found: re.Match[str]) -> str:
    return found[0].translate(_HIDDEN)
