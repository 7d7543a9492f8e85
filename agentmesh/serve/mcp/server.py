"""The MCP server, whatever its transport."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from agentmesh.hosting.tools import SPECS

Context = ServerRequestContext[Any, Any]
UseTool = Callable[[Context, str, Mapping[str, Any]], Awaitable[str]]


def tool_server(use_tool: UseTool) -> Server[Any]:
    """Results are plain text, and never errors: after three of those, Hermes switches a server off."""
    tools = [
        types.Tool(name=spec.name, description=spec.description, input_schema=dict(spec.parameters))
        for spec in SPECS
    ]

    async def list_tools(_: Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        text = await use_tool(context, params.name, params.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    return Server("agentmesh", version=version("agentmesh"), on_list_tools=list_tools, on_call_tool=call_tool)
