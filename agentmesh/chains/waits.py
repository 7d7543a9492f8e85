"""Who waits for whom, across chains and processes, so that a cycle is refused before it forms."""

from __future__ import annotations

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.envelope import Envelope, digest
from agentmesh.routing.session_keys import wait_scope


@attrs.frozen
class Wait:
    """The session ``blocker`` can't go on until ``session`` has dealt with the message."""

    blocker: str
    session: str
    chain: str
    message: str


@attrs.frozen
class _Graph:
    """The waits among the sessions that one person or group could share."""

    waits: tuple[Wait, ...] = ()


class Waits:
    """Keeps the graph of blocking calls."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._graphs = bus.busy("waits", _Graph)

    async def add(self, message: Envelope, blocker: str) -> bool:
        """False if the wait would close a cycle. One record decides, so only one call of a cycle fails."""
        new = Wait(blocker, message.session, message.chain, message.id)

        async def added(graph: _Graph | None) -> _Graph | None:
            waits = list(graph.waits) if graph else []
            if new in waits:
                return None
            while (cycle := _path(waits, new.session, new.blocker)) is not None:
                # A crash, or mere slowness, leaves waits behind whose message has been dealt with.
                over = [wait for wait in cycle if not await self._still_open(wait)]
                if not over:
                    return None
                waits = [wait for wait in waits if wait not in over]
            return _Graph((*waits, new))

        graph = await self._graphs.change(self._scope(message), added)
        return graph is not None and new in graph.waits

    async def remove(self, message: Envelope) -> None:
        async def removed(graph: _Graph | None) -> _Graph | None:
            waits = graph.waits if graph else ()
            rest = tuple(wait for wait in waits if wait.message != message.id)
            return _Graph(rest) if len(rest) < len(waits) else None

        await self._graphs.change(self._scope(message), removed)

    async def _still_open(self, wait: Wait) -> bool:
        entry, _ = await self._bus.chains.head(wait.chain)
        return entry is not None and wait.message in entry.chain.open

    def _scope(self, message: Envelope) -> str:
        directory = self._bus.roster.directory
        if message.origin.group is None and any(card.session == "main" for card in directory.agents.values()):
            return "main"
        return digest(wait_scope(message.origin, directory.identities))


def _path(waits: list[Wait], start: str, goal: str) -> list[Wait] | None:
    paths: dict[str, list[Wait]] = {start: []}
    frontier = [start]
    while frontier and goal not in paths:
        session = frontier.pop()
        for wait in waits:
            if wait.blocker == session and wait.session not in paths:
                paths[wait.session] = [*paths[session], wait]
                frontier.append(wait.session)
    return paths.get(goal)
