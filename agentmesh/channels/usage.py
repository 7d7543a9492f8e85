"""The answer to ``/usage``: one person's own figures."""

from __future__ import annotations

from agentmesh.envelope import Origin
from agentmesh.hosting.services import Services
from agentmesh.spending.daily import Standing
from agentmesh.spending.reports import of_person
from agentmesh.spending.tally import Tally
from agentmesh.usage import cost_text, dollars_text

_DAYS = 30


async def own_usage(services: Services, origin: Origin) -> str:
    today, lately = await of_person(services.ledger, origin, _DAYS)
    lines = [f"Your usage today (UTC): {_figures(today)}.", f"In the last {_DAYS} days: {_figures(lately)}."]
    for account in services.daily.of_person(origin):
        standing = await services.daily.standing(account)
        lines.append(standing.refusal or _budget(standing))
    return "\n\n".join(lines)


def _figures(tally: Tally) -> str:
    return f"{tally.turns:,} turn{'s' * (tally.turns != 1)}; {tally.usage}" if tally else "no turns"


def _budget(standing: Standing) -> str:
    budget, spent, parts = standing.account.budget, standing.spent, []
    if budget.tokens is not None:
        parts.append(f"{spent.tokens:,} of {budget.tokens:,} tokens")
    if budget.nanos is not None:
        parts.append(f"{cost_text(spent.usage(0).cost or 0)} of ${dollars_text(budget.nanos)}")
    return f"Your daily budget, over the last 24 hours: {' and '.join(parts)}."
