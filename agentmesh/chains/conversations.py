"""What the mesh remembers of a chat: a group's recent messages, and what its last chain had left."""

from __future__ import annotations

import time

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.envelope import Origin
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import Allowance

_LINES_SHOWN = 20
# More than are shown, since a request may wait while the group talks on.
_LINES_KEPT = 50
_LONGEST_LINE = 1500
_SECONDS_BETWEEN_BOTS = 10


@attrs.frozen(kw_only=True)
class Line:
    """One of a group's recent messages."""

    number: int = 0
    id: str
    speaker: str
    text: str
    #: The agents that wrote it or got it as a message.
    known_to: tuple[str, ...] = ()
    #: The channel that heard it, where each bot hears the same message under another id.
    heard_by: str | None = None
    time: float = 0.0


@attrs.frozen
class _Lines:
    """A group's recent messages, the oldest first."""

    lines: tuple[Line, ...] = ()


@attrs.frozen(kw_only=True)
class _LastChain:
    """A conversation's latest chain, from which an outside bot inherits its limits."""

    id: str
    #: What it had left after its first turn. This stands in for its record until that is written.
    hops: int
    turns: int
    time: float
    #: Whether the chat has been told that an outside bot reached the limit.
    told: bool = False


class Conversations:
    """The records that are kept for each chat."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._lines = bus.busy("lines", _Lines)
        self._last = bus.expiring("last-chain", _LastChain)

    async def note(self, origin: Origin, line: Line) -> int:
        """Adds a line to the group's recent messages, once, and returns its number."""
        line = attrs.evolve(line, text=line.text[:_LONGEST_LINE], time=time.time())

        async def added(record: _Lines | None) -> _Lines | None:
            lines = record.lines if record else ()
            if any(_same(line, other) for other in lines):
                return None
            # From the clock, so that numbers still rise after the record has expired.
            number = max(int(line.time * 1000), lines[-1].number + 1 if lines else 0)
            return _Lines((*lines, attrs.evolve(line, number=number))[-_LINES_KEPT:])

        record = await self._lines.change(origin.conversation, added)
        return next(other.number for other in reversed(record.lines if record else ()) if _same(line, other))

    async def context(self, origin: Origin, agent: str, *, after: int, before: int) -> list[tuple[str, str]]:
        record = await self._lines.get(origin.conversation) or _Lines()
        unseen = [
            line for line in record.lines if after < line.number < before and agent not in line.known_to
        ]
        return [(line.speaker, line.text) for line in unseen[-_LINES_SHOWN:]]

    async def start_afresh(self, origin: Origin, chain: str, card: AgentCard) -> None:
        last = _LastChain(id=chain, hops=card.max_hops - 1, turns=card.max_turns - 1, time=time.time())
        await self._last.put(origin.conversation, last)

    async def inherit(self, origin: Origin, chain: str, card: AgentCard, cooldown: float) -> Allowance | None:
        """What an outside bot's message may use. None if that is nothing and the chat has been told so.

        A notice for every message would be a loop of its own.
        """
        allowance: Allowance | None = None

        async def passed_on(last: _LastChain | None) -> _LastChain | None:
            nonlocal allowance
            now = time.time()
            hops, turns = card.max_hops, card.max_turns
            if last:
                entry, _ = await self._bus.chains.head(last.id)
                state = entry.chain if entry else None
                if now - (state.updated if state else last.time) < cooldown or (state and not state.ended):
                    hops, turns = (state.hops_left, state.turns_left) if state else (last.hops, last.turns)
                if last.id == chain:
                    allowance = Allowance(last.hops + 1, last.turns + 1)
                    return None
            allowance = Allowance(hops, turns)
            if last and min(hops, turns) < 1:
                allowance = None if last.told else allowance
                return None if last.told else attrs.evolve(last, told=True)
            return _LastChain(id=chain, hops=hops - 1, turns=turns - 1, time=now)

        await self._last.change(origin.conversation, passed_on)
        return allowance


def _same(line: Line, other: Line) -> bool:
    return line.id == other.id or (
        line.heard_by is not None
        and other.heard_by not in (None, line.heard_by)
        and (line.speaker, line.text) == (other.speaker, other.text)
        and line.time - other.time < _SECONDS_BETWEEN_BOTS
    )
