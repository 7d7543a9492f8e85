"""The MCP server, whatever its transport."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from agentmesh.hosting.tools import SPECS
from agentmesh.turn import ToolSpec

Context = ServerRequestContext[Any, Any]
UseTool = Callable[[Context, str, Mapping[str, Any]], Awaitable[str]]


#: Hosts give up on a call that shows no progress, the soonest of them after a minute.
HEARTBEAT = 15.0


def tool_server(
    use_tool: UseTool, more_tools: Callable[[Context], Sequence[ToolSpec]] = lambda _: ()
) -> Server[Any]:
    """Results are plain text, and never errors: after three of those, Hermes switches a server off."""

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=spec.name, description=spec.description, input_schema=dict(spec.parameters))
            for spec in (*SPECS, *more_tools(context))
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_show_life, context)
            text = await use_tool(context, params.name, params.arguments or {})
            tasks.cancel_scope.cancel()
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    return Server("agentmesh", version=version("agentmesh"), on_list_tools=list_tools, on_call_tool=call_tool)


async def _show_life(context: Context) -> None:
    for beat in itertools.count(1):
        await anyio.sleep(HEARTBEAT)
        await context.session.report_progress(beat)
