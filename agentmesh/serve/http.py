"""The ``[http]`` listener: which path leads where."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from importlib import import_module

import anyio
from anyio.abc import TaskGroup
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentmesh.client.door import DoorClient
from agentmesh.node.node import Node
from agentmesh.serve import access, calls, dashboard, listener
from agentmesh.serve.metrics import Metrics
from agentmesh.settings import HttpSettings
from agentmesh.tasks import background


@asynccontextmanager
async def serving(client: DoorClient, node: Node) -> AsyncIterator[str]:
    """Yields the listener's address."""
    settings = node.config.http or HttpSettings()
    with listener.bind(settings.listen) as socket:
        async with background() as tasks:
            tools = _LazyTools(client, tasks)
            if any(agent.connector and agent.connector.traits.mcp for agent in node.config.agents.values()):
                await tools.load()
            metrics = Metrics(client, node)
            node.hooks.append(metrics.count)

            # A reload can change the token and the hosts.
            @lru_cache(maxsize=1)
            def app_for(settings: HttpSettings | None) -> ASGIApp:
                return Starlette(
                    routes=_routes(client, node, tools, metrics),
                    middleware=[Middleware(access.OwnNamesOnly, settings or HttpSettings())],
                    exception_handlers=access.ERROR_HANDLERS,
                )

            async def app(scope: Scope, receive: Receive, send: Send) -> None:
                await app_for(node.config.http)(scope, receive, send)

            async with listener.running(app, socket):
                yield listener.url_of(socket)


def _routes(client: DoorClient, node: Node, tools: ASGIApp, metrics: Metrics) -> list[BaseRoute]:
    return [
        Route("/healthz", _health),
        Route("/readyz", partial(_readiness, client, node)),
        Route("/metrics", partial(_metrics, client, node, metrics)),
        Route("/mcp", tools),
        Route("/call", partial(calls.answer, client), methods=["POST"]),
        *dashboard.routes(client, lambda: node.dashboard_token),
    ]


async def _health(_: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _readiness(client: DoorClient, node: Node, _: Request) -> Response:
    if not node.ready:
        return PlainTextResponse("starting or stopping\n", 503)
    if not client.is_connected:
        return PlainTextResponse("not connected to NATS\n", 503)
    return PlainTextResponse("ready\n")


async def _metrics(client: DoorClient, node: Node, metrics: Metrics, request: Request) -> Response:
    access.check_operator(request, client, node.dashboard_token)
    return await metrics.page()


class _LazyTools:
    """``/mcp``. Its SDK takes a second and much memory to import, and many meshes never need it."""

    def __init__(self, client: DoorClient, tasks: TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._loading = anyio.Lock()
        self._app: ASGIApp | None = None

    async def load(self) -> ASGIApp:
        async with self._loading:
            if self._app is None:
                module = await anyio.to_thread.run_sync(import_module, "agentmesh.serve.mcp.streamable")
                self._app = await self._tasks.start(module.run)
            return self._app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.agent = await access.calling_agent(request, self._client)
        await (self._app or await self.load())(scope, receive, send)
