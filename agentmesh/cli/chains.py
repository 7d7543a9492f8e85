"""Finds a chain from what a person types for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.client.client import Client

HELP = "A chain's id, the start of a recent one's, or `last`."

_ID_LENGTH = 32
_EVENTS_FOR_LAST = 200
_EVENTS_FOR_PREFIX = 5000


async def resolve(client: Client, word: str) -> str:
    word = word.strip("[] ").lower()
    if len(word) >= _ID_LENGTH:
        return word
    if word == "last":
        recent = await _recent(client, _EVENTS_FOR_LAST) or await _recent(client, _EVENTS_FOR_PREFIX)
        if not recent:
            raise UsageError("No chain has run lately. `agentmesh ask` begins one.")
        return recent[-1]
    found = [chain for chain in await _recent(client, _EVENTS_FOR_PREFIX) if word and chain.startswith(word)]
    if not found:
        raise UsageError(
            f"No recent chain begins with {word!r}. An older one needs its whole id, which "
            "`agentmesh tail --since 1d --json` shows."
        )
    if len(found) > 1:
        raise UsageError(
            f"{len(found)} chains begin with {word!r}, such as {found[-1]}. Give more of the id."
        )
    return found[0]


async def _recent(client: Client, events: int) -> list[str]:
    """In the order in which they began."""
    return list({e.chain: None async for e in client.events(last=events, follow=False) if e.chain})
