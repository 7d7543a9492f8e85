"""Every limit that ends a loop."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from agentmesh.errors import Reason
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard

#: How often a turn may be cut off.
MOST_ATTEMPTS = 3
#: Refused calls cost no turn, so this is what ends a turn that does nothing else.
MOST_REFUSALS = 100

_HOUR = 3600


@attrs.frozen
class Allowance:
    """What a chain inherits in place of fresh limits."""

    hops: int
    turns: int | None = None
    #: The chain whose budget it also draws on.
    lender: str | None = None


def hops_after(hops_left: int, card: AgentCard) -> int:
    """What a turn's messages carry. Whatever the envelope claimed, the agent's own limit holds."""
    return min(hops_left, card.max_hops) - 1


def reached(chain: Chain, card: AgentCard, hops_left: int) -> tuple[Reason, int] | None:
    """The limit that keeps this agent from one more turn, with its setting."""
    if hops_left < 1:
        return Reason.MAX_HOPS, min(chain.max_hops, card.max_hops)
    max_turns = min(chain.max_turns, card.max_turns)
    return (Reason.MAX_TURNS, max_turns) if chain.granted >= max_turns else None


def charge(chain: Chain, hops_left: int) -> None:
    chain.granted += 1
    chain.hops_left = min(chain.hops_left, hops_left - 1)


def refund(chain: Chain) -> None:
    """Gives back the turn of a call that was refused after it had been stored. The log must stay finite."""
    if chain.refunded < chain.max_turns:
        chain.refunded += 1
        chain.granted -= 1


def with_unprompted(times: Sequence[float], now: float, card: AgentCard) -> tuple[float, ...] | None:
    """When the agent began chains by itself within the hour, with one more; None if that is too many."""
    recent = [moment for moment in times if moment > now - _HOUR]
    return (*recent, now) if len(recent) < card.max_unprompted else None
