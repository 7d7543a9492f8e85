"""How a server that an agent's host has spawned reaches the mesh.

It connects for each call, so it can start before the mesh does, and outlive it.
"""

from __future__ import annotations

import os
from os import PathLike

from agentmesh.serve import remote
from agentmesh.serve.frames import Call, Outcome

ConfigPath = str | PathLike[str] | None


def agent_token() -> str | None:
    return os.environ.get("AGENTMESH_TOKEN") or None


async def call_as_agent(config: ConfigPath, token: str, call: Call) -> Outcome:
    """Through ``$AGENTMESH_URL``; or, without one, through the NATS server of the mesh.toml."""
    if url := os.environ.get("AGENTMESH_URL"):
        return await remote.perform(url, token, call)
    from agentmesh.client.connect import connect
    from agentmesh.serve.caller import perform

    async with connect(config) as client:
        return await perform(client, call)
