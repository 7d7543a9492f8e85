"""The hops and turns that a partner's task gets, so that a ring through other systems ends."""

from __future__ import annotations

import time
from collections.abc import Collection

import attrs
from a2a.types import Message
from a2a.utils.errors import InvalidParamsError

from agentmesh.builtin.a2a import notes
from agentmesh.client.door import DoorClient
from agentmesh.envelope import digest
from agentmesh.errors import Reason, Refused
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import Allowance, with_unprompted


@attrs.frozen
class _Unprompted:
    """When a partner began tasks that nothing here can have asked for."""

    times: tuple[float, ...] = ()


@attrs.frozen
class Allowances:
    """What a message says is left; or else, the rule for a call from an unknown turn."""

    _client: DoorClient
    _channel: str
    _partners: Collection[str]

    async def of(self, message: Message, partner: str, agent: AgentCard) -> Allowance | None:
        """None for the mesh's own limits."""
        hops, turns = _count(message, "hopsLeft"), _count(message, "turnsLeft")
        if hops is not None:
            return Allowance(hops, turns)
        borrowed = await self._borrowed(partner, agent)
        return borrowed if turns is None else attrs.evolve(borrowed or Allowance(agent.max_hops), turns=turns)

    async def _borrowed(self, partner: str, agent: AgentCard) -> Allowance | None:
        agents = self._client.directory.agents
        if partner in agents:
            lent = await self._client.lent_by(partner)
        elif ways_out := [n for n, card in agents.items() if card.type == "a2a" and n not in self._partners]:
            # Only a guess, so the task must not use up that chain's turns, or be stopped with it.
            hops = [allowance.hops for name in ways_out if (allowance := await self._client.lent_by(name))]
            lent = Allowance(min(hops)) if hops else None
        else:
            return None
        if lent is None:
            await self._count_unprompted(partner, agent)
        return lent

    async def _count_unprompted(self, partner: str, agent: AgentCard) -> None:
        async def counted(record: _Unprompted | None) -> _Unprompted:
            if times := with_unprompted(record.times if record else (), time.time(), agent):
                return _Unprompted(times)
            raise Refused(
                f"That is more than max_unprompted = {agent.max_unprompted} tasks in an hour.",
                reason=Reason.MAX_UNPROMPTED,
            )

        await self._client.records("a2a-unprompted", _Unprompted).change(
            digest(self._channel, partner), counted
        )


def _count(message: Message, name: str) -> int | None:
    try:
        value = notes.read(message).get(name)
    except ValueError:
        raise InvalidParamsError(f"metadata.{notes.KEY} holds a number that is not finite.") from None
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0 or value % 1:
        raise InvalidParamsError(f"metadata.{notes.KEY}.{name} must be a whole number, 0 or more.")
    return int(value)
