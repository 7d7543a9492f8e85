"""Keeps an SDK's automatic retry from running the work of its first try again."""

from __future__ import annotations

import time

import attrs

from agentmesh.client.door import DoorClient
from agentmesh.envelope import digest
from agentmesh.serve.openai.places import Place
from agentmesh.serve.openai.request import ChatRequest

# Well above the SDKs' longest pause between two tries.
_LONGEST_PAUSE = 120.0


@attrs.frozen
class _Try:
    """The latest try of a request."""

    #: With the chain that it set going, if any.
    place: Place | None = None
    ended: float | None = None


class Tries:
    """Those of one request. ``count`` is the header in which OpenAI's SDKs number them from 0."""

    def __init__(self, client: DoorClient, request: ChatRequest, count: str | None) -> None:
        self._table = client.records("openai-try", _Try)
        self._key = digest(request.keys[-1], request.instructions)
        self._count = count
        self._place: Place | None = None

    async def earlier(self) -> Place | None:
        """If this is a retry: where an earlier try set a chain going."""
        last = None if self._count in (None, "0") else await self._table.get(self._key)
        if last and (last.ended is None or time.time() - last.ended < _LONGEST_PAUSE):
            self._place = last.place
        return self._place

    async def note_start(self, place: Place) -> None:
        self._place = place
        if self._count is not None:
            await self._table.put(self._key, _Try(place))

    async def note_end(self) -> None:
        if self._count is not None:
            await self._table.put(self._key, _Try(self._place, time.time()))
