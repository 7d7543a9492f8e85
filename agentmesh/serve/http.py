"""The ``[http]`` listener: which path leads where."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentmesh.serve import access, calls, dashboard, listener
from agentmesh.serve.metrics import Metrics
from agentmesh.settings import HttpSettings
from agentmesh.tasks import background

if TYPE_CHECKING:
    from agentmesh.hosting.services import Services
    from agentmesh.node.node import Node


@asynccontextmanager
async def serving(node: Node) -> AsyncIterator[str]:
    """Yields the listener's address."""
    settings = node.config.http or HttpSettings()
    with listener.bind(settings.listen) as socket:
        async with background() as tasks:
            tools = _LazyTools(node.services, tasks)
            if any(agent.connector and agent.connector.traits.mcp for agent in node.config.agents.values()):
                await tools.load()
            app = Starlette(
                routes=_routes(node, tools),
                middleware=[Middleware(access.OwnNamesOnly, settings)],
                exception_handlers=access.ERROR_HANDLERS,
            )
            async with listener.running(app, socket):
                yield listener.url_of(socket)


def _routes(node: Node, tools: ASGIApp) -> list[BaseRoute]:
    metrics = Metrics(node)
    node.services.events.hooks.append(metrics.count)
    return [
        Route("/healthz", _health),
        Route("/readyz", partial(_readiness, node)),
        Route("/metrics", _for_operator(node, metrics.page)),
        Route("/mcp", tools),
        Route("/call", partial(calls.answer, node.services), methods=["POST"]),
        *dashboard.routes(node),
    ]


async def _health(_: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _readiness(node: Node, _: Request) -> Response:
    if not node.ready:
        return PlainTextResponse("starting or stopping\n", 503)
    if not node.services.bus.wire.client.is_connected:
        return PlainTextResponse("not connected to NATS\n", 503)
    return PlainTextResponse("ready\n")


def _for_operator(node: Node, page: Callable[[], Awaitable[Response]]) -> Callable[..., Awaitable[Response]]:
    async def guarded(request: Request) -> Response:
        access.check_operator(request, node.dashboard_token)
        return await page()

    return guarded


class _LazyTools:
    """``/mcp``. Its SDK takes a second and much memory to import, and many meshes never need it."""

    def __init__(self, services: Services, tasks: TaskGroup) -> None:
        self._services = services
        self._tasks = tasks
        self._loading = anyio.Lock()
        self._app: ASGIApp | None = None

    async def load(self) -> ASGIApp:
        async with self._loading:
            if self._app is None:
                module = await anyio.to_thread.run_sync(import_module, "agentmesh.serve.mcp.streamable")
                self._app = await self._tasks.start(module.run, self._services)
            return self._app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.bearer = await access.calling_agent(request, self._services)
        await (self._app or await self.load())(scope, receive, send)
