"""Makes one page: looks through the mail, and then walks the logs of all chains from the newest entry down.

A chain is met at its first entry, by when the walk has passed all its later ones. A client's ``ask`` has no
entry until its first step, so it is met too early: in the mail, or among younger chains. Such a row is held
back, if need be in the cursor, until the walk has come down to its time.
"""

from __future__ import annotations

import math
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

import anyio
import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.chains import Logged
from agentmesh.bus.records.codec import Unreadable
from agentmesh.control.history import story, waiting
from agentmesh.control.history.query import Clues, Query
from agentmesh.control.history.values import NO_TEXT, Page, Row
from agentmesh.envelope import Envelope
from agentmesh.errors import UsageError
from agentmesh.routing.chain import Chain, Entry

#: The most work for one page, in entries read in bulk.
MOST_EFFORT = 10_000
_BYTES_IN_AN_ENTRY = 4096
# What it costs to read one chain by itself, and to ask where its log begins.
_LOOK_UP, _GLANCE = 20, 3
# A cursor must fit into a URL.
_MOST_HELD = 50
# Turns run meanwhile.
_ENTRIES_AT_ONCE = 100
_CURSOR = re.compile(rf"([0-9]{{1,19}})\.([0-9]{{1,19}})((?:\.[a-z0-9_-]{{1,48}}){{0,{_MOST_HELD}}})")


@attrs.define
class Place:
    """How far a walk has come."""

    #: The highest sequences that are yet to be read, or 0.
    mail: int
    log: int
    #: Chains that were met, and belong on a later page.
    held: tuple[str, ...] = ()

    @classmethod
    def parse(cls, cursor: str) -> Place:
        if not (parts := _CURSOR.fullmatch(cursor)):
            raise UsageError("That is no cursor. Give the `cursor` of the page before, as it is.")
        return cls(int(parts[1]), int(parts[2]), tuple(parts[3].split(".")[1:]))

    @property
    def cursor(self) -> str | None:
        is_over = not (self.mail or self.log or self.held)
        return None if is_over else ".".join([str(self.mail), str(self.log), *self.held])


@attrs.define
class _Passed:
    """What the walk knows of a chain whose first entry it has not come to."""

    clues: Clues
    ended: Chain | None = None


class Walk:
    """One page in the making."""

    def __init__(self, bus: Bus, query: Query, limit: int) -> None:
        self._bus = bus
        self._query = query
        self._limit = limit
        self._with_text = bus.roster.log_text
        self._rows: dict[str, Row] = {}
        self._effort = 0.0
        #: No chain that is yet to be met began after this.
        self._horizon = math.inf

    async def page(self, place: Place | None) -> Page:
        needs_mail = self._query.wants_open if place is None else bool(place.mail or place.held)
        letters = await waiting.letters(self._bus) if needs_mail else []
        if place is None:
            # After the mail: what has left that by now is in the logs.
            log = await self._bus.chains.newest_revision() if self._query.wants_ended else 0
            place = Place(letters[0].seq if letters else 0, log)
        by_chain = {letter.chain: letter for letter in letters}
        for chain in place.held:
            await self._look_up(chain, by_chain.get(chain))
        # Whatever they cost, each page must get further.
        self._effort = 0
        async with aclosing(self._steps(place, letters)) as steps:
            async for _ in steps:
                if self._horizon < self._query.since:
                    place.mail = place.log = 0
                    break
                if self._is_full or self._effort >= MOST_EFFORT:
                    break
        return self._cut(place)

    async def _steps(self, place: Place, letters: list[waiting.Letter]) -> AsyncGenerator[None, None]:
        """Moves the place on, and pauses wherever a page may end."""
        for letter in letters:
            if letter.seq <= place.mail:
                yield
                await self._meet_letter(letter, place.log)
                place.mail = letter.seq - 1
        place.mail = 0
        passed: dict[str, _Passed] = {}
        async for logged in self._bus.chains.backwards(place.log):
            yield
            await self._meet_entry(logged, passed.setdefault(logged.chain, _Passed(Clues(self._query))))
            place.log = logged.revision - 1
            if logged.entry and logged.entry.index == 0:
                del passed[logged.chain]
            if logged.revision % _ENTRIES_AT_ONCE == 0:
                await anyio.lowlevel.checkpoint()
        place.log = 0

    async def _meet_letter(self, letter: waiting.Letter, log: int) -> None:
        if not log:
            # The mail is then all there is to read.
            self._horizon = letter.time
        elif not letter.is_unlogged:
            return
        else:
            self._effort += _GLANCE
            if (await self._bus.chains.first_revision(letter.chain) or math.inf) <= log:
                return
        await self._look_up(letter.chain, letter)

    async def _meet_entry(self, logged: Logged, passed: _Passed) -> None:
        self._effort += max(1, logged.size / _BYTES_IN_AN_ENTRY)
        if (entry := logged.entry) is None:
            return
        passed.clues.add(entry.messages)
        if not isinstance(entry, Entry):
            return
        self._horizon = entry.chain.updated
        passed.ended = passed.ended or (entry.chain if entry.chain.ended else None)
        if entry.index > 0 or not self._query.admits(entry.chain):
            return
        if passed.ended is None:
            # It is open, or its end was on an earlier page.
            await self._look_up(logged.chain, None)
        elif passed.clues.suffice:
            await self._keep(story.Story(passed.ended, entry.messages), passed.clues)

    async def _look_up(self, chain: str, letter: waiting.Letter | None) -> None:
        self._effort += _LOOK_UP
        with suppress(Unreadable):
            found = await story.read(self._bus, chain, partial(self._request, letter))
            if found and self._query.admits(found.chain):
                (clues := Clues(self._query)).add(found.messages)
                if clues.suffice:
                    await self._keep(found, clues)

    async def _request(self, letter: waiting.Letter | None) -> Envelope | None:
        return await waiting.opened(self._bus, letter) if letter else None

    async def _keep(self, found: story.Story, clues: Clues) -> None:
        work = () if found.chain.ended else await story.open_work(self._bus, found)
        if (status := story.status_of(found.chain, work)) in self._query.statuses:
            self._rows[found.chain.id] = story.row_of(
                found, status, with_text=self._with_text, match=clues.match
            )

    @property
    def _is_full(self) -> bool:
        spare = len(self._rows) - self._limit
        return spare >= _MOST_HELD or (spare >= 0 and self._count_due() >= self._limit)

    def _count_due(self) -> int:
        return sum(row.time >= self._horizon for row in self._rows.values())

    def _cut(self, place: Place) -> Page:
        rows = sorted(self._rows.values(), key=lambda row: -row.time)
        due = self._count_due() if place.mail or place.log else len(rows)
        count = max(min(due, self._limit), len(rows) - _MOST_HELD)
        place.held = tuple(row.chain for row in rows[count:])
        return Page(
            rows=tuple(rows[:count]), cursor=place.cursor, withheld="" if self._with_text else NO_TEXT
        )
