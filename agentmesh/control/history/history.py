"""What ``client.history`` is."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from agentmesh.bus.bus import Bus
from agentmesh.control.history import story, waiting
from agentmesh.control.history.query import Query, words_in
from agentmesh.control.history.values import NO_TEXT, OPEN, STATUSES, Page, Transcript
from agentmesh.control.history.walk import Place, Walk
from agentmesh.control.stops import Stops
from agentmesh.envelope import Attachment
from agentmesh.errors import UnknownAgent, UsageError

MOST_ROWS = 1000
_LONGEST_SEARCH = 1000
_ID_LENGTH = 32
# How far a second chain of the same beginning is looked for, so that a recent one is found at once.
_ENTRIES_PAST_A_MATCH = 5000


class NoSuchChain(UsageError):
    """The chain, or its file, is not stored."""

    @classmethod
    def of(cls, chain: str) -> NoSuchChain:
        return cls(f"There is no chain {chain[:80]!r}. It never began, or is older than `retention`.")


class History:
    """The chains within ``retention``, open ones too."""

    def __init__(self, bus: Bus, stops: Stops) -> None:
        self._bus = bus
        self._stops = stops

    async def find(
        self,
        text: str = "",
        *,
        agent: str | None = None,
        peer: str | int | None = None,
        status: str | None = None,
        since: float | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page:
        """A page of the chains that hold every word of ``text`` and fit the filters, newest first.

        The work for a page is bounded, so a short one is not the last while it has a ``cursor``.
        """
        if type(limit) is not int or not 1 <= limit <= MOST_ROWS:
            raise UsageError(f"limit: expected a whole number from 1 to {MOST_ROWS}, got {limit!r}.")
        query = Query(
            words=self._words(text or ""),
            agent=self._name_of(agent) if agent else "",
            peer="" if peer is None else str(peer),
            statuses=_statuses(status),
            since=since or 0.0,
        )
        return await Walk(self._bus, query, limit).page(Place.parse(cursor) if cursor else None)

    async def get(self, chain: str) -> Transcript:
        """The chain with this id, or the only one whose id begins so."""
        found = await self._story(chain)
        work = await story.open_work(self._bus, found)
        return story.transcript_of(found, work, with_text=self._bus.roster.log_text)

    async def file(self, chain: str, ref: str) -> Attachment:
        """The content of a file that ``get`` lists."""
        if not self._bus.roster.log_text:
            raise UsageError("No file is given out, because [mesh] log_text is false.")
        for message in (await self._story(chain)).messages:
            for file in message.files:
                if story.ref_of(file) == ref:
                    return (await self._bus.files.load([file]))[0]
        raise NoSuchChain(f"The chain {chain[:80]!r} has no file {ref[:80]!r}.")

    async def _story(self, chain: str) -> story.Story:
        id = await whole_id(self._bus, chain)
        if found := await story.read(self._bus, id, partial(self._stops.unrecorded, id)):
            return found
        raise NoSuchChain.of(id)

    def _words(self, text: str) -> tuple[str, ...]:
        if len(text) > _LONGEST_SEARCH:
            raise UsageError(f"A search may have {_LONGEST_SEARCH} characters. Give a few of the words.")
        words = words_in(text)
        if words and not self._bus.roster.log_text:
            raise UsageError(f"{NO_TEXT} None can be searched either. Filter by agent, peer, status or time.")
        return words

    def _name_of(self, agent: str) -> str:
        # One that has left the mesh is still in its history.
        with suppress(UnknownAgent):
            return self._bus.roster.directory.find(agent).name
        return agent


async def whole_id(bus: Bus, start: str) -> str:
    start = start.strip().lower()
    if len(start) >= _ID_LENGTH:
        return start
    found = await _beginning_with(bus, start) if start else set()
    if not found:
        raise NoSuchChain(
            f"No recent chain begins with {start!r}. `agentmesh history` lists those there are."
        )
    if len(found) > 1:
        examples = " and ".join(sorted(found)[:2])
        raise UsageError(
            f"At least {len(found)} chains begin with {start!r}, such as {examples}. Give more of it."
        )
    return found.pop()


async def _beginning_with(bus: Bus, start: str) -> set[str]:
    # The mail first, since a chain goes from there to its log.
    found = {letter.chain for letter in await waiting.letters(bus) if letter.chain.startswith(start)}
    left = _ENTRIES_PAST_A_MATCH
    async for chain in bus.chains.ids():
        if chain.startswith(start):
            found.add(chain)
        if found and (left := left - 1) < 0:
            break
    return found


def _statuses(status: str | None) -> frozenset[str]:
    if status and status not in (*STATUSES, "open"):
        raise UsageError(f"status: expected one of open, {', '.join(STATUSES)}; got {status[:80]!r}.")
    return frozenset(OPEN if status == "open" else [status] if status else STATUSES)
