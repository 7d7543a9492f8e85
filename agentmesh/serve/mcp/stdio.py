"""``agentmesh mcp``"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mcp.server.stdio import stdio_server

from agentmesh.errors import BusError, MeshError, UsageError
from agentmesh.hosting.tools import unreachable
from agentmesh.serve import spawned
from agentmesh.serve.frames import Call
from agentmesh.serve.mcp.server import Context, tool_server


async def run_stdio(config: spawned.ConfigPath) -> None:
    """Serves the mesh tools until standard input ends. ``$AGENTMESH_TOKEN`` says who calls."""
    token = spawned.agent_token()
    if token is None:
        raise UsageError(
            "Set $AGENTMESH_TOKEN to the calling agent's token. A program that the mesh starts has it there. "
            "For an OpenClaw or a Hermes, `agentmesh link AGENT` gives it."
        )

    async def use(_: Context, name: str, arguments: Mapping[str, Any]) -> str:
        call = Call(action="tool", tool=name, arguments=dict(arguments))
        try:
            return (await spawned.call_as_agent(config, token, call)).text
        except BusError as error:
            return unreachable(error)
        except MeshError as error:
            return f"Refused: {error}"

    server = tool_server(use)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
