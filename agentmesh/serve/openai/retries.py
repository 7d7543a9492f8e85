"""Keeps an SDK's automatic retry from running the work of its first try again.

A retry says only which try it is. So of several requests that are the same word for word, it goes on from
the one that most likely needs it, and no other retry can then take that one.
"""

from __future__ import annotations

import secrets
import time

import attrs

from agentmesh.client.door import DoorClient
from agentmesh.envelope import digest
from agentmesh.serve.openai.places import MOST_ALIKE, Place
from agentmesh.serve.openai.request import ChatRequest

# Well above the SDKs' longest pause between two tries.
_LONGEST_PAUSE = 120.0


@attrs.frozen(kw_only=True)
class _Try:
    """The latest try of one request."""

    id: str
    number: int
    #: With the chain that it set going or meant to, if any.
    place: Place | None = None
    ended: float | None = None
    #: Whether it ended in a way that makes an SDK try again.
    is_cut_short: bool = False


@attrs.frozen
class _Alike:
    """The requests that are the same word for word. The newest is last."""

    tries: tuple[_Try, ...] = ()


class Tries:
    """Those of one request. ``count`` is the header in which OpenAI's SDKs number them from 0."""

    def __init__(self, client: DoorClient, request: ChatRequest, count: str | None) -> None:
        self._client = client
        self._table = client.records("openai-try", _Alike)
        self._key = digest(request.keys[-1], request.instructions)
        self._is_numbered = count is not None
        number = int(count) if count and count.isdecimal() and len(count) < 10 else 0
        self._own = _Try(id=secrets.token_hex(8), number=number)
        self._is_stored = False

    async def earlier(self) -> Place | None:
        """If this is a retry: where an earlier try set a chain going."""

        async def taken_over(alike: _Alike | None) -> _Alike:
            tries = _current(alike)
            before = [one for one in reversed(tries) if one.number < self._own.number]
            last = max(before, key=lambda one: one.is_cut_short, default=None)
            self._own = attrs.evolve(self._own, place=last.place if last else None)
            return _Alike((*(one for one in tries if one is not last), self._own)[-MOST_ALIKE:])

        if self._own.number:
            await self._table.change(self._key, taken_over)
            self._is_stored = True
        place = self._own.place
        return place if place and place.chain and await self._client.state_of(place.chain) else None

    async def note_start(self, place: Place) -> None:
        if place != self._own.place:
            await self._note(attrs.evolve(self._own, place=place))

    async def note_end(self, *, is_cut_short: bool) -> None:
        await self._note(attrs.evolve(self._own, ended=time.time(), is_cut_short=is_cut_short))

    async def _note(self, own: _Try) -> None:
        async def noted(alike: _Alike | None) -> _Alike | None:
            tries = _current(alike)
            others = [one for one in tries if one.id != own.id]
            is_taken_over = self._is_stored and len(others) == len(tries)
            return None if is_taken_over else _Alike((*others, own)[-MOST_ALIKE:])

        if self._is_numbered:
            self._own = own
            await self._table.change(self._key, noted)
            self._is_stored = True


def _current(alike: _Alike | None) -> list[_Try]:
    tries = alike.tries if alike else ()
    return [one for one in tries if one.ended is None or time.time() - one.ended <= _LONGEST_PAUSE]
