"""Daily totals that outlive the events which they are made of.

A turn writes nothing here. The janitor folds the events into pages, and a reader adds those that are not
folded yet. No write spans two records, so each page knows the last event in it: folding again, after a crash
or beside another janitor, changes nothing. The bookmark moves last, and only says where to go on.
"""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.events import Event
from agentmesh.spending.pages import DAY, Line, Page, day_of, lines_by_page
from agentmesh.spending.tally import TYPES

#: Pages by their key.
Pages = dict[str, Page]

# A reader goes through the unfolded events, so these bound its work. A turn makes four events or more.
_FOLD_AT_EVENTS = 4000
_FOLD_EVERY = 60.0
_EVENTS_AT_ONCE = 20_000
_MOST_EVENTS_OF_A_PART_DAY = 40_000
_MOST_DAYS_ONE_BY_ONE = 62


@attrs.frozen
class _Bookmark:
    """The last event that is in all of its pages."""

    seq: int = 0
    #: Tells whether that sequence still holds the same event.
    time: float = 0.0
    #: An event's position is its sequence plus this, so positions grow even if the stream begins again.
    offset: int = 0

    @property
    def position(self) -> int:
        return self.seq + self.offset


class Ledger:
    """What was spent on each day, by agent, by model and by peer."""

    def __init__(self, bus: Bus) -> None:
        self._events = bus.events
        self._files = bus.files
        self._pages = bus.durable("usage", Page)
        self._bookmarks = bus.durable("usage-bookmark", _Bookmark)
        self._folded_seq = 0
        self._folded_at = -math.inf

    async def fold_if_due(self, retention: float) -> None:
        """A chore for the janitor. Events outlast ``retention`` by more than the time between its calls."""
        behind = abs((await self._events.bounds())[1] - self._folded_seq)
        is_time = time.monotonic() - self._folded_at > min(_FOLD_EVERY, retention)
        if behind >= _FOLD_AT_EVENTS or (behind and is_time):
            await self.fold()

    async def fold(self) -> None:
        mark, end = await self._bookmark()
        async for events in self._lots(mark.seq, end):
            for key, lines in _lines(events, mark).items():
                await self._pages.change(key, partial(self._with_lines, lines))
            seq, last = events[-1]
            await self._bookmarks.change("events", partial(_later, _Bookmark(seq, last.time, mark.offset)))
        self._folded_seq, self._folded_at = end, time.monotonic()

    async def read(self, series: Sequence[str], since: float | None) -> tuple[Pages, float | None]:
        """The pages of some series, as ``agent.0`` or ``peer.*``, and the time from which they count.

        That is the start of the day of ``since``, unless the events of the rest of that day are at hand.
        """
        # The bookmark comes first: a page that is read after it can only be further on.
        mark, end = await self._bookmark()
        first_day, pages = 0, {}
        if since is not None:
            first_day = day_of(since)
            if since % DAY and (part := await self._rest_of_day(since)) is not None:
                pages, first_day = part, first_day + 1
            else:
                since = float(first_day * DAY)
        days = range(first_day, day_of(time.time()) + 2)
        for one in series:
            for day in days if len(days) <= _MOST_DAYS_ONE_BY_ONE else ["*"]:
                async for key, page in self._pages.items(f"{one}.{day}"):
                    if day_in(key) >= first_day:
                        pages[key] = page
        async for events in self._lots(mark.seq, end):
            for key, lines in _lines(events, mark).items():
                if day_in(key) >= first_day:
                    self._add(pages.setdefault(key, Page()), lines)
        return {key: page for key, page in pages.items() if _is_among(key, series)}, since

    def _add(self, page: Page, lines: list[Line]) -> bool:
        # A larger record would go to the object store, and expire there.
        return page.add(lines, self._files.largest_inline)

    async def _with_lines(self, lines: list[Line], page: Page | None) -> Page | None:
        page = page or Page()
        return page if self._add(page, lines) else None

    async def _rest_of_day(self, since: float) -> Pages | None:
        """None if some of its events may have expired, or if they are too many to read."""
        first, _ = await self._events.bounds()
        after = await self._events.last_before(since)
        end = await self._events.last_before((day_of(since) + 1) * DAY)
        if (first > 1 and after < first) or end - after > _MOST_EVENTS_OF_A_PART_DAY:
            return None
        pages: Pages = {}
        async for events in self._lots(after, end):
            within = [(s, e) for s, e in events if e.time >= since and day_of(e.time) == day_of(since)]
            for key, lines in lines_by_page(within).items():
                self._add(pages.setdefault(key, Page()), lines)
        return pages

    async def _bookmark(self) -> tuple[_Bookmark, int]:
        """Where the unfolded events begin, and the sequence of the last event."""
        mark = await self._bookmarks.get("events") or _Bookmark()
        if mark.seq and not ((event := await self._events.at(mark.seq)) and event.time == mark.time):
            # It has expired, or the events have new numbers: their stream was mended, restored or made anew.
            seq = await self._events.last_before(math.nextafter(mark.time, math.inf))
            mark = _Bookmark(seq, mark.time, max(mark.offset, mark.position - seq))
        return mark, (await self._events.bounds())[1]

    async def _lots(self, after: int, end: int) -> AsyncIterator[list[tuple[int, Event]]]:
        """The events that tell of spending, with their sequences."""
        if end - after > _EVENTS_AT_ONCE:
            after = max(after, (await self._events.bounds())[0] - 1)
        for start in range(after, end, _EVENTS_AT_ONCE):
            if events := await self._events.between(TYPES, start, min(start + _EVENTS_AT_ONCE, end)):
                yield events


def day_in(key: str) -> int:
    return int(key.rpartition(".")[2])


def _is_among(key: str, series: Sequence[str]) -> bool:
    book, share, _ = key.split(".")
    return f"{book}.{share}" in series or f"{book}.*" in series


def _lines(events: list[tuple[int, Event]], mark: _Bookmark) -> dict[str, list[Line]]:
    return lines_by_page((seq + mark.offset, event) for seq, event in events)


async def _later(mark: _Bookmark, stored: _Bookmark | None) -> _Bookmark | None:
    return mark if stored is None or mark.position > stored.position else None
