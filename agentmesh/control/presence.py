"""How each agent and channel is, by what the nodes say of themselves."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.status import ConnectorStatus, MeshStatus, NodeStatus

NO_NODE = "no process is running it"

_BEST_FIRST = ("up", "down", "standby")


def combined(bus: Bus, nodes: Sequence[NodeStatus]) -> dict[Owner, ConnectorStatus]:
    """Each agent and channel once, at its best on any node."""
    directory = bus.roster.directory
    reports: dict[Owner, list[ConnectorStatus]] = {}
    for node in nodes:
        for status in node.connectors:
            reports.setdefault(Owner(status.role, status.name), []).append(status)
    known = {Owner("agent", name): card.type for name, card in directory.agents.items()}
    known |= {Owner("channel", name): card.channel for name, card in directory.channels.items()}
    statuses = {
        owner: ConnectorStatus(name=owner.name, role=owner.role, type=type, state="down", problem=NO_NODE)
        for owner, type in known.items()
    }
    for owner, all_of_it in reports.items():
        best = min(all_of_it, key=lambda status: _BEST_FIRST.index(status.state))
        statuses[owner] = attrs.evolve(best, running=sum(status.running for status in all_of_it))
    return statuses


async def mesh_status(bus: Bus) -> MeshStatus:
    nodes = await call_the_roll(bus)
    unfinished = await bus.mailboxes.waiting_by_owner()
    return MeshStatus(
        name=bus.layout.mesh,
        nodes=tuple(nodes),
        connectors=tuple(
            attrs.evolve(status, waiting=max(0, unfinished.get(owner.key, 0) - status.running))
            for owner, status in combined(bus, nodes).items()
        ),
    )
