"""The patterns that find a directory's names in ``markup.prose``."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from itertools import groupby

from agentmesh.routing.directory import Directory
from agentmesh.routing.text.markup import CJK, HOLE, fold

# Thai, Lao, Burmese and Khmer need no space around a name either.
_LETTER = rf"[^\W_{CJK}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"

#: Matches anywhere but inside a word of a script that has spaces.
WORD_END = re.compile(rf"(?!(?<={_LETTER})(?:{_LETTER}|[\u0300-\u036f])|(?<=\w)(?:_{{1,8}}|-){_LETTER})")
# The sign comes first, so that the engine can skip to it. What rules out a mail address follows.
_AT = rf"@(?<!{_LETTER}@)(?<![\\@]@)(?<!{_LETTER}[_+-]@)"
_NO_DOMAIN_OR_PATH = r"(?![./][a-z0-9])"
# Bullets, emphasis, emoji and a list number may stand before the first word of a line.
_DECORATION = rf"[^\w\n@{HOLE}]{{0,16}}"
_LINE_START = rf"{_DECORATION}(?:\d{{1,3}}[.)、]{_DECORATION})?_{{0,3}}"
# Passes over most lines at little cost.
_LIKELY_LINE = r"^(?=[^\n@,，]{0,128}+[,，])"
_BETWEEN_MENTIONS = re.compile(r"(?:[^\w\n@\ufffc]|_|and\b|[和与跟及]){0,16}")


def _any_of(words: Collection[str]) -> str:
    """A pattern that tries the longest word first. It is a trie, so more words cost no more time."""
    if not words:
        return "(?!)"
    first, last = min(words), max(words)
    stem = first[: next((i for i, letter in enumerate(first) if letter != last[i]), len(first))]
    tails = sorted(word[len(stem) :] for word in words)
    branches = [_any_of(list(group)) for head, group in groupby(tails, lambda tail: tail[:1]) if head]
    if not branches:
        return re.escape(stem)
    return f"{re.escape(stem)}(?:{'|'.join(branches)}){'' if tails[0] else '?'}"


def spellings(name: str) -> set[str]:
    """The name with its accents joined and apart. Normalising the text instead can take quadratic time."""
    return {name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)} - {""}


def mention_pattern(handles: Collection[str]) -> str:
    return f"{_AT}({_any_of(handles)}){WORD_END.pattern}{_NO_DOMAIN_OR_PATH}"


class Handles:
    """A directory's names as patterns. In each, the last group that matched is a key of ``agents``."""

    def __init__(self, directory: Directory) -> None:
        # A dash stands for a hyphen only inside a name. After one, it is punctuation.
        self.agents = {
            form.replace("-", dash): agent
            for dash in "—–-"
            for handle, agent in directory.handles.items()
            for form in spellings(fold(handle))
        }
        written = (fold(alias) for card in directory.agents.values() for alias in card.aliases)
        aliases = {form for alias in written for form in spellings(alias)}
        self.has_aliases = bool(aliases)
        mention = mention_pattern(self.agents)
        self.mention = re.compile(mention)
        self.first_mention = re.compile(rf"\s*+{_LINE_START}{mention}")
        self.opening_alias = re.compile(
            rf"{_LIKELY_LINE}{_LINE_START}({_any_of(aliases)})(?=[*_ ]{{0,4}}[,，])", re.MULTILINE
        )

    def agent(self, match: re.Match[str]) -> str:
        return self.agents[match[match.lastindex or 0]]

    def run_from(self, first: re.Match[str]) -> list[str]:
        """The agents of this mention and of those right after it."""
        agents: dict[str, None] = {}
        match: re.Match[str] | None = first
        while match:
            agents[self.agent(match)] = None
            gap = _BETWEEN_MENTIONS.match(first.string, match.end())
            match = gap and self.mention.match(first.string, gap.end())
        return list(agents)


@lru_cache(maxsize=8)
def handles_of(directory: Directory) -> Handles:
    return Handles(directory)
