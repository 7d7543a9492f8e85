"""The mesh tools over MCP. Importing this imports the SDK, which is slow."""

from agentmesh.serve.mcp.stdio import run_stdio

__all__ = ["run_stdio"]
