"""Which chains are wanted."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable

import attrs

from agentmesh.control.history.story import excerpt
from agentmesh.control.history.values import OPEN
from agentmesh.envelope import Envelope, Kind
from agentmesh.redaction import redact
from agentmesh.routing.chain import Chain

_LEAD = _STEP = 16
_QUOTES = "\"'“”„‘‚«»‹›「」『』`"


def folded(text: str) -> str:
    # A phone types the curly apostrophe, and a terminal the straight one.
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def words_in(search: str) -> tuple[str, ...]:
    """Folded, and without the quotes that people put around what they look for."""
    return tuple(dict.fromkeys(word.strip(_QUOTES) or word for word in folded(search).split()))


@attrs.frozen(kw_only=True)
class Query:
    """The filters of one search. An empty one lets every chain through."""

    #: Folded.
    words: tuple[str, ...]
    agent: str
    peer: str
    statuses: frozenset[str]
    since: float

    @property
    def wants_open(self) -> bool:
        return not self.statuses.isdisjoint(OPEN)

    @property
    def wants_ended(self) -> bool:
        return not self.statuses.issubset(OPEN)

    def admits(self, chain: Chain) -> bool:
        """By what no later entry can change."""
        origin = chain.origin
        is_theirs = self.peer in ("", origin.peer) or folded(self.peer) == folded(origin.name)
        return is_theirs and chain.began >= self.since


class Clues:
    """What of a query the messages of one chain have met so far. They may come in any order."""

    def __init__(self, query: Query) -> None:
        self._words = query.words
        self._missing = set(query.words)
        self._absent_agent = query.agent
        self._hit_time = math.inf
        #: The words around the earliest hit that is not in the first message.
        self.match = ""

    @property
    def suffice(self) -> bool:
        return not self._missing and not self._absent_agent

    def add(self, messages: Iterable[Envelope]) -> None:
        for message in messages:
            # A person may bear an agent's name.
            speaker = "" if message.kind is Kind.REQUEST else message.sender
            if self._absent_agent in (message.recipient, speaker):
                self._absent_agent = ""
            if self._words:
                self._search(message)

    def _search(self, message: Envelope) -> None:
        text = redact("\n".join([message.text, *(file.name for file in message.files)]))
        plain = folded(text)
        places = {word: place for word in self._words if (place := plain.find(word)) >= 0}
        self._missing -= places.keys()
        # A row shows the start of the first message anyway.
        if places and message.parent and message.time < self._hit_time:
            place = _unfolded(text, min(places.values()))
            self._hit_time, self.match = message.time, excerpt(text, max(0, place - _LEAD))


def _unfolded(text: str, place: int) -> int:
    """About where a place of the folded text lies in the text itself. Folding changes lengths, as with ß."""
    for start in range(0, len(text), _STEP):
        if (place := place - len(folded(text[start : start + _STEP]))) < 0:
            return start
    return max(0, len(text) - _STEP)
