"""Asks which nodes are there. Nothing about liveness is stored, so nothing about it can be stale."""

from __future__ import annotations

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.errors import ConfigError
from agentmesh.routing.chain import Entry
from agentmesh.status import NodeStatus

_ANSWER_TIMEOUT = 5.0


@attrs.frozen
class RollCall:
    """The question that each node answers with its status."""


async def call_the_roll(bus: Bus, *, linger: float = 0.3) -> list[NodeStatus]:
    nodes = await bus.signals.survey("nodes", RollCall(), NodeStatus, timeout=_ANSWER_TIMEOUT, linger=linger)
    return sorted(nodes, key=lambda node: (node.began, node.id))


async def refuse_older_nodes(bus: Bus, feature: str) -> None:
    """Before a record is written that an older release would refuse, and so leave its chain stuck."""
    for node in await call_the_roll(bus) if bus.roster.all_read < Entry.FORMAT else ():
        if node.reads < Entry.FORMAT:
            raise ConfigError(
                f"Process {node.pid} on {node.host} runs an older release, which knows no {feature}. "
                "Upgrade it or stop it."
            )
