"""One of the mesh's agents as an ACP agent. Importing this imports the SDK, which is slow."""

from agentmesh.serve.acp.agent import run_stdio

__all__ = ["run_stdio"]
