"""``agentmesh mcp`` and ``agentmesh acp``. Standard output belongs to the protocol."""

from __future__ import annotations

from typing import Annotated

import typer

from agentmesh.cli import options


async def mcp(config: options.ConfigPath = None) -> None:
    """Serve the mesh's tools to an MCP host, over stdio."""
    from agentmesh.serve.mcp import run_stdio

    await run_stdio(config)


async def acp(
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent that the host talks to.")],
    peer: Annotated[str | None, typer.Option(metavar="NAME", help="Who speaks.")] = None,
    config: options.ConfigPath = None,
) -> None:
    """Serve one agent to an ACP host, over stdio."""
    from agentmesh.serve.acp import run_stdio

    await run_stdio(config, agent, peer)
