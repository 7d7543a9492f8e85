"""Finds a chain from what a person types for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentmesh.errors import UsageError

if TYPE_CHECKING:
    from agentmesh.client.door import DoorClient

HELP = "A chain's id, the start of one, or `last`."


async def resolve(client: DoorClient, word: str) -> str:
    from agentmesh.control.history.history import whole_id

    services, word = client.services, word.strip("[] ").lower()
    if word != "last":
        return await whole_id(services.bus, word)
    page = await services.history.find(limit=1)
    while not page.rows and page.cursor:
        page = await services.history.find(limit=1, cursor=page.cursor)
    if not page.rows:
        raise UsageError("No chain has run lately. `agentmesh ask` begins one.")
    return page.rows[0].chain
