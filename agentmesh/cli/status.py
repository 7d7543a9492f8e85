"""``agentmesh status``"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from agentmesh.cli import options, output, reach

if TYPE_CHECKING:
    from agentmesh.status import MeshStatus

_STYLES = {"up": "green", "down": "bold red", "standby": "yellow"}


async def status(as_json: options.Json = False, config: options.ConfigPath = None) -> None:
    """Show nodes, connectors, running turns and backlog."""
    async with reach.stored_mesh(config) as client:
        mesh = await client.status()
    if as_json:
        output.say_json(mesh)
    else:
        _show(mesh, time.time())
    if not mesh.nodes:
        raise reach.no_node(mesh.name)


def _show(mesh: MeshStatus, now: float) -> None:
    output.say("Mesh ", (mesh.name, "bold"), f", {output.counted(len(mesh.nodes), 'node')}\n")
    if mesh.nodes:
        output.table(
            ("NODE", "HOST", "PID", "UP FOR", "ADDRESS"),
            ((n.id, n.host, str(n.pid), output.span(now - n.began), n.url or "") for n in mesh.nodes),
        )
        output.say()
    for problem in filter(None, (node.problem for node in mesh.nodes)):
        output.say((problem, _STYLES["down"]), "\n")
    output.table(
        ("NAME", "ROLE", "TYPE", "STATE", "RUNNING", "WAITING", "PROBLEM"),
        (
            (c.name, c.role, c.type, (c.state, _STYLES[c.state]), str(c.running), str(c.waiting), c.problem)
            for c in mesh.connectors
        ),
    )
    if turns := sorted((turn for node in mesh.nodes for turn in node.turns), key=lambda turn: turn.began):
        output.say()
        output.table(
            ("CHAIN", "AGENT", "FROM", "RUNNING FOR", "SESSION"),
            ((t.chain, t.agent, t.sender, output.span(now - t.began), t.session) for t in turns),
        )
