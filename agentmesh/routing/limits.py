"""Every limit that ends a loop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_

import attrs

from agentmesh.errors import Reason
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard
from agentmesh.usage import UNLIMITED, Budget, Spent

#: How often a turn may be cut off.
MOST_ATTEMPTS = 3
#: Refused calls cost no turn, so this is what ends a turn that does nothing else.
MOST_REFUSALS = 100
#: Neither a question nor a correction costs a turn, so these keep a chain's record finite.
MOST_QUESTIONS = 50
MOST_CORRECTIONS = 20

_HOUR = 3600


@attrs.frozen
class Allowance:
    """What a chain inherits in place of fresh limits."""

    hops: int
    turns: int | None = None
    #: The chain whose budget it also draws on.
    lender: str | None = None


@attrs.frozen
class Caps:
    """The limits that a client sets for one chain. They can only lower the mesh's."""

    hops: int | None = None
    turns: int | None = None
    budget: Budget = UNLIMITED

    def within(self, cards: Sequence[AgentCard]) -> tuple[int, int, Budget]:
        """The hops, the turns and the budget of a chain that begins with these agents."""
        hops, turns = min(card.max_hops for card in cards), min(card.max_turns for card in cards)
        budget = reduce(and_, (card.budget for card in cards), self.budget)
        return min(hops, self.hops or hops), min(turns, self.turns or turns), budget


NO_CAPS = Caps()


def hops_after(hops_left: int, card: AgentCard) -> int:
    """What a turn's messages carry. Whatever the envelope claimed, the agent's own limit holds."""
    return min(hops_left, card.max_hops) - 1


def reached(chain: Chain, card: AgentCard, hops_left: int) -> tuple[Reason, int | str] | None:
    """The limit that keeps this agent from one more turn, with its setting."""
    if hops_left < 1:
        return Reason.MAX_HOPS, min(chain.max_hops, card.max_hops)
    max_turns = min(chain.max_turns, card.max_turns)
    return (Reason.MAX_TURNS, max_turns) if chain.granted >= max_turns else used_up(chain, card)


def used_up(chain: Chain, card: AgentCard) -> tuple[Reason, str] | None:
    """The budget of which nothing is left, with its setting."""
    if (chain.budget or card.budget) and (limit := (chain.budget & card.budget).reached(chain.used)):
        return Reason(f"max_{limit[0]}"), limit[1]
    return None


def turns_left(chain: Chain, card: AgentCard) -> int:
    return min(chain.max_turns, card.max_turns) - chain.granted


def spend(chain: Chain, attempt: str, total: Spent) -> bool:
    """Notes an attempt's running total, which can only rise. False if the chain knew it."""
    known = chain.spending.get(attempt)
    is_news = known is None or _size(total) > _size(known)
    if is_news:
        chain.spending[attempt] = total
    return is_news


def close_account(chain: Chain, attempt: str, total: Spent) -> None:
    """For the step that closes the attempt's turn, and so is stored only once."""
    chain.spending.pop(attempt, None)
    chain.spent += total


def _size(spent: Spent) -> tuple[int, int, int]:
    return spent.tokens, spent.nanos or 0, spent.priced_turns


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
