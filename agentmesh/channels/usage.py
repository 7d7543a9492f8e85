"""The answer to ``/usage``: one person's own figures."""

from __future__ import annotations

from agentmesh.envelope import Origin
from agentmesh.hosting.services import Services


async def own_usage(services: Services, origin: Origin) -> str:
    standings = [await services.daily.standing(account) for account in services.daily.of_person(origin)]
    lines = [standing.refusal or f"Last 24 hours: {standing.spent.usage(0)}" for standing in standings]
    return "\n".join(lines) or "You have no daily budget here."
