"""Finds a conversation's session by its history, which is all that a client says about it.

Each answer leaves a place under the key of the history that the client then has. The next message takes that
place away, so a second message after the same history, which is an edit or a regeneration, finds none.
"""

from __future__ import annotations

import secrets

import attrs

from agentmesh.client.door import DoorClient
from agentmesh.serve.openai.request import ChatRequest

MOST_ALIKE = 100


@attrs.frozen(kw_only=True)
class Place:
    """Where a conversation stands."""

    #: Makes its sessions its own.
    thread: str = attrs.Factory(lambda: secrets.token_hex(8))
    #: The digest of those that the agent was last given, if that is known.
    instructions: str = ""
    #: Its last chain, if a limit stopped it.
    stopped: str | None = None
    #: A chain that has more to show, and how many of its messages have been.
    chain: str | None = None
    seen: int = 0
    #: The id of the question or the approval that the next message answers.
    awaited: str | None = None
    options: tuple[str, ...] = ()


@attrs.frozen
class _Alike:
    """The conversations that have the same history, word for word. The newest is last."""

    places: tuple[Place, ...] = ()


class Places:
    """They are stored, for as long as ``retention``."""

    def __init__(self, client: DoorClient) -> None:
        self._table = client.records("openai-place", _Alike)

    async def take_for(self, request: ChatRequest) -> tuple[Place | None, int]:
        """The conversation's place, and how many of the request's lines its session has heard."""
        # After an answer that was cut short, a client keeps nothing of it, or any part.
        for heard in sorted(
            {len(request.lines) - 1, request.unanswered, request.unanswered - 1}, reverse=True
        ):
            if heard > 0 and (place := await self.take(request.keys[heard])):
                return place, heard
        return None, 0

    async def take(self, key: str, thread: str | None = None) -> Place | None:
        taken: Place | None = None

        async def without(alike: _Alike | None) -> _Alike | None:
            nonlocal taken
            places = alike.places if alike else ()
            taken = next((place for place in reversed(places) if thread in (None, place.thread)), None)
            return _Alike(tuple(place for place in places if place is not taken)) if taken else None

        await self._table.change(key, without)
        return taken

    async def leave(self, key: str, place: Place) -> None:
        async def added(alike: _Alike | None) -> _Alike:
            return _Alike((*(alike.places if alike else ()), place)[-MOST_ALIKE:])

        await self._table.change(key, added)
