"""The ledger's records, and the lines that an event adds to them. No I/O."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from agentmesh.envelope import digest
from agentmesh.events import Event
from agentmesh.spending.tally import Tally, by_model

DAY = 86400
#: Stands for all the names that found their page full. No name is this long.
REST = "*" * 300

_PAGES_OF_PEERS = 16
_LONGEST_NAME = 100
_PAGE_BYTES = 250_000
_BYTES_OF_FIGURES = 150
_LAST_TIME = 2**35


#: What the event at a position adds under a name.
Line = tuple[int, str, Tally]


@attrs.define
class Page:
    """One day's totals for the agents, for the models, or for a share of the peers."""

    #: The position of the last event in it. A line at or before that is in it already.
    through: int = 0
    totals: dict[str, Tally] = attrs.Factory(dict)
    rest: Tally = attrs.Factory(Tally)

    def add(self, lines: Iterable[Line], largest_record: int) -> bool:
        """Takes lines in the order of their positions. False if none of them was new."""
        new: dict[str, list[Tally]] = defaultdict(list)
        before, size = self.through, sum(map(_size, [*self.totals, REST]))
        for position, name, tally in lines:
            if position > before:
                self.through = position
                new[name].append(tally)
        for name, tallies in new.items():
            if name in self.totals:
                self.totals[name] = Tally.total([self.totals[name], *tallies])
            elif size + _size(name) <= min(_PAGE_BYTES, largest_record):
                self.totals[name] = Tally.total(tallies)
                size += _size(name)
            else:
                self.rest = Tally.total([self.rest, *tallies])
        return bool(new)

    def items(self) -> list[tuple[str, Tally]]:
        return [*self.totals.items(), *([(REST, self.rest)] if self.rest else [])]


def lines_by_page(events: Iterable[tuple[int, Event]]) -> dict[str, list[Line]]:
    """Of events with their positions. A page's key is ``BOOK.SHARE.DAY``."""
    pages: dict[str, list[Line]] = {}
    for position, event in events:
        day = day_of(event.time)
        for series, name, tally in _entries(event):
            pages.setdefault(f"{series}.{day}", []).append((position, name, tally))
    return pages


def day_of(time: float) -> int:
    """Days are UTC's, so that all nodes agree on them."""
    return int(time // DAY)


def peer_name(channel: str, peer: str) -> str:
    """The first colon parts the two."""
    return f"{_short(channel.replace(':', '%3A'))}:{_short(peer)}"


def series_of_peer(name: str) -> str:
    return f"peer.{zlib.crc32(name.encode(errors='replace')) % _PAGES_OF_PEERS}"


def _entries(event: Event) -> Iterator[tuple[str, str, Tally]]:
    if 0 <= event.time < _LAST_TIME and (tally := Tally.of(event)):
        yield "agent.0", _short(event.recipient), tally
        peer = peer_name(event.channel, event.peer)
        yield series_of_peer(peer), peer, tally
        for model, share in by_model(event, tally).items():
            yield "model.0", _short(model), share


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}…{digest(name)[:8]}"


def _size(name: str) -> int:
    return len(json.dumps(name)) + _BYTES_OF_FIGURES
