"""An ``ask`` for a value of a given type. A second try is a second chain, under what the first has left."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from agentmesh.calls.calls import unanswered
from agentmesh.errors import Reason
from agentmesh.output import Misfit, Shape
from agentmesh.result import Result
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import NO_CAPS, Caps
from agentmesh.usage import Budget, Spent, nanos

#: Given the text, the limits, and whether this is the second try.
Ask = Callable[[str, Caps, bool], Awaitable[Result]]


async def ask_for(output: Any, card: AgentCard, text: str, caps: Caps | None, ask: Ask) -> Result:
    """``caps`` is None for an agent's call, which stays under the limits of its own chain."""
    shape = Shape(output)
    result = await ask(shape.request(text), caps or NO_CAPS, False)
    for is_last in (False, True):
        if result.status not in ("completed", "silent"):
            return result
        try:
            return attrs.evolve(result, output=shape.parse(result.text))
        except Misfit as misfit:
            why, again = misfit.notice(card.name), shape.second_request(text, result.text, misfit)
        if is_last or (left := _left(caps, card, result) if caps else NO_CAPS) is None:
            break
        result = _after(result, await ask(again, left, True))
    notices = unanswered(result.chain, Reason.BAD_OUTPUT, why).transcript
    return attrs.evolve(
        result, status="failed", reason=Reason.BAD_OUTPUT, transcript=result.transcript + notices
    )


def _left(caps: Caps, card: AgentCard, first: Result) -> Caps | None:
    _, turns, budget = caps.within([card])
    spent = _spent(first)
    if first.turns >= turns or budget.reached(spent):
        return None
    rest = Budget(
        budget.tokens and budget.tokens - spent.tokens, budget.nanos and budget.nanos - (spent.nanos or 0)
    )
    return Caps(caps.hops, turns - first.turns, rest)


def _after(first: Result, second: Result) -> Result:
    turns = first.turns + second.turns
    usage = (_spent(first) + _spent(second)).usage(turns)
    return attrs.evolve(second, turns=turns, usage=usage, transcript=first.transcript + second.transcript)


def _spent(result: Result) -> Spent:
    usage = result.usage
    return Spent(
        input=usage.input_tokens,
        output=usage.output_tokens,
        cached=usage.cached_tokens,
        nanos=None if usage.cost is None else nanos(usage.cost),
        priced_turns=result.turns - usage.unknown_turns,
    )
