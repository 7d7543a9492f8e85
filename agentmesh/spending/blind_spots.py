"""Finds the agents that a budget covers but can't count."""

from __future__ import annotations

from collections.abc import Iterator

from agentmesh.builtin.python import Python
from agentmesh.config.model import AgentEntry, Config
from agentmesh.config.shared_sessions import reached_from
from agentmesh.connector import Finding
from agentmesh.spending.prices import by_table

_PRICE = "its price = { input = …, output = … }, in dollars for a million tokens"


def of_file(config: Config) -> Iterator[tuple[str, Finding]]:
    """Each with its table."""
    for agent in config.agents.values():
        yield from ((f"agents.{agent.name}", finding) for finding in of_agent(config, agent))


def of_agent(config: Config, agent: AgentEntry) -> list[Finding]:
    connector = agent.connector
    if connector is None:
        return []
    on_cost, on_tokens = _budgets(config, agent, "cost"), _budgets(config, agent, "tokens")
    if connector.traits.usage == "none":
        return _of_silent_agent(agent, _listed(on_cost + on_tokens)) if on_cost or on_tokens else []
    if not on_cost or connector.traits.usage == "cost" or agent.options.price:
        return []
    model = getattr(connector, "model", None)
    if not (model and isinstance(model, str)):
        cause = "Its host reports no cost, and may use a model that the price table lacks"
    elif by_table(model, 1, 1) is None:
        cause = f"The price table has no model {model!r}"
    else:
        return []
    message = f"{cause}, so its cost may be unknown to {_listed(on_cost)}."
    return [Finding("warning", message, f"Set {_PRICE}.")]


def _of_silent_agent(agent: AgentEntry, budgets: str) -> list[Finding]:
    if isinstance(agent.connector, Python):
        # Nothing shows whether a handler reports. Its price is the owner's word that it was thought of.
        message = f"Unless its handler calls turn.spend, its usage is unknown to {budgets}."
        cure = f"If it does, or uses no model, set {_PRICE}."
        return [] if agent.options.price else [Finding("warning", message, cure)]
    cure = "Limit it with max_turns, or with a budget at its provider."
    if hasattr(agent.connector, "usage"):
        cure = "Have it report its usage, and say so with its key `usage`."
    return [Finding("warning", f"It reports no usage, so what it spends is unknown to {budgets}.", cure)]


def _budgets(config: Config, agent: AgentEntry, unit: str) -> list[str]:
    """The keys that limit this agent's "cost" or "tokens"."""
    most, daily = f"max_{unit}", f"daily_{unit}"
    keys = [most] if getattr(config.mesh, most) is not None else []
    keys += [f"its {daily}"] if getattr(agent.options, daily) is not None else []
    return keys + [
        f"{channel.name}'s {daily}"
        for channel in config.channels.values()
        if getattr(channel.options, daily) is not None and agent.name in reached_from(config, channel)
    ]


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
