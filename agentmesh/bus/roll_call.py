"""Asks which nodes are there. Nothing about liveness is stored, so nothing about it can be stale."""

from __future__ import annotations

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.errors import ConfigError
from agentmesh.routing.chain import Entry
from agentmesh.status import NodeStatus

#: So that a status fits into one message.
TURNS_IN_STATUS = 200

_ANSWER_TIMEOUT = 5.0


@attrs.frozen
class RollCall:
    """The question that each node answers with its status."""

    #: Asks for the turns with a higher id than this, in the order of their ids. An older node ignores it.
    turns_after: str | None = None


async def call_the_roll(bus: Bus, *, linger: float = 0.3) -> list[NodeStatus]:
    nodes = await bus.signals.survey("nodes", RollCall(), NodeStatus, timeout=_ANSWER_TIMEOUT, linger=linger)
    return sorted(nodes, key=lambda node: (node.began, node.id))


async def running_turns(bus: Bus) -> set[str]:
    """The ids of all, also of those that a node's status has no room for."""
    running: set[str] = set()
    for node in await call_the_roll(bus):
        page, after = [turn.id for turn in node.turns], None
        running.update(page)
        while len(page) == TURNS_IN_STATUS and page[-1] != after:
            after = "" if after is None else page[-1]
            more = await bus.signals.ask(
                f"node.{node.id}", RollCall(after), NodeStatus, timeout=_ANSWER_TIMEOUT
            )
            page = [turn.id for turn in more.turns] if more else []
            running.update(page)
    return running


async def refuse_older_nodes(bus: Bus, feature: str) -> None:
    """Before a record is written that an older release would refuse, and so leave its chain stuck."""
    for node in await call_the_roll(bus) if bus.roster.all_read < Entry.FORMAT else ():
        if node.reads < Entry.FORMAT:
            raise ConfigError(
                f"Process {node.pid} on {node.host} runs an older release, which knows no {feature}. "
                "Upgrade it or stop it."
            )
