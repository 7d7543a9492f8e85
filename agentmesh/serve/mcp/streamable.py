"""``/mcp``: stateless streamable HTTP, so that a host's connection outlives a restart of the mesh."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp

from agentmesh.runtime.services import Services
from agentmesh.serve.caller import use_tool
from agentmesh.serve.mcp.server import Context, tool_server

#: Room for the largest text, however it is escaped.
MAX_BODY_BYTES = 32 * 2**20


async def run(services: Services, *, task_status: TaskStatus[ASGIApp]) -> None:
    """Starts with the application, which expects the caller in ``request.state.bearer``."""

    async def use(context: Context, name: str, arguments: Mapping[str, Any]) -> str:
        assert context.request is not None
        return await use_tool(services, context.request.state.bearer, name, arguments)

    # Answers are event streams, whose pings keep a long ask within the hosts' read timeouts.
    manager = StreamableHTTPSessionManager(
        tool_server(use), stateless=True, max_request_body_size=MAX_BODY_BYTES
    )
    async with manager.run():
        task_status.started(manager.handle_request)
        await anyio.sleep_forever()
