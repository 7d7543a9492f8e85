"""``/mcp``: stateless streamable HTTP, so that a host's connection outlives a restart of the mesh."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentmesh.calls.tokens import Bearer
from agentmesh.client.door import DoorClient
from agentmesh.serve import access
from agentmesh.serve.mcp.server import Context, tool_server
from agentmesh.serve.mcp.waits import KEEP_WAITING, Waits

#: Room for the largest text, however it is escaped.
MAX_BODY_BYTES = 32 * 2**20

_CONNECTION = "mcp-session-id"
_TOOL_TIMEOUT = "agentmesh-tool-timeout"
_LONGEST_PEEK = 64 * 1024

_CallKey = tuple[Bearer, str | None, str]


async def run(*, task_status: TaskStatus[ASGIApp]) -> None:
    """Starts with the application, which expects the caller in ``request.state.agent``."""
    async with anyio.create_task_group() as tasks:
        endpoint = _Endpoint(Waits(tasks))
        async with endpoint.manager.run():
            task_status.started(endpoint)
            await anyio.sleep_forever()


class _Endpoint:
    """Adds what the SDK's stateless mode lacks: clients before 2026 cancel a call by another request.

    All of a host's sessions may share a token and number their calls alike. So each connection gets an id,
    which its client repeats, and of which nothing is kept.
    """

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._calls: dict[_CallKey, anyio.CancelScope] = {}
        # Answers are event streams, whose pings keep a long ask within the hosts' read timeouts.
        self.manager = StreamableHTTPSessionManager(
            tool_server(self._use, lambda context: [KEEP_WAITING] if _patience(context) else []),
            stateless=True,
            max_request_body_size=MAX_BODY_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        unread = [await access.read_body(request, MAX_BODY_BYTES)]
        message = _peek(unread[0])
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": id}}:
                if _CONNECTION in request.headers and (call := self._calls.get(_key(request, id))):
                    call.cancel()

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        async def send_with_id(event: Message) -> None:
            if event["type"] == "http.response.start":
                MutableHeaders(scope=event)[_CONNECTION] = secrets.token_hex(16)
            await send(event)

        is_greeting = message.get("method") == "initialize"
        await self.manager.handle_request(scope, receive_again, send_with_id if is_greeting else send)

    async def _use(self, context: Context, name: str, arguments: Mapping[str, Any]) -> str:
        assert context.request is not None
        agent: DoorClient = context.request.state.agent
        key = _key(context.request, context.request_id)
        try:
            with anyio.CancelScope() as self._calls[key]:
                if not (patience := _patience(context)):
                    return await agent.use_tool(name, arguments)
                if name == KEEP_WAITING.name:
                    return await self._waits.resume(agent.bearer, str(arguments.get("ticket")), patience)
                return await self._waits.begin(
                    agent.bearer, partial(agent.use_tool, name, arguments), patience
                )
            return "Cancelled."
        finally:
            self._calls.pop(key, None)


def _patience(context: Context) -> float | None:
    """How long a call may wait, if its host has said when it gives up."""
    assert context.request is not None
    with suppress(KeyError, ValueError):
        if (timeout := float(context.request.headers[_TOOL_TIMEOUT])) > 0:
            return timeout * 0.9
    return None


def _key(request: Request, call: object) -> _CallKey:
    return request.state.agent.bearer, request.headers.get(_CONNECTION), str(call)


def _peek(body: bytes) -> dict[str, Any]:
    """The message, if it is short. Whatever is wrong with it, the SDK says."""
    try:
        message = json.loads(body) if len(body) <= _LONGEST_PEEK else None
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}
