"""The ``[http]`` listener."""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from agentmesh import values
from agentmesh.errors import ConfigError
from agentmesh.tasks import background

if TYPE_CHECKING:
    from agentmesh.runtime.node import Node

DEFAULT_LISTEN = "127.0.0.1:8750"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The signals are the program's own.


@asynccontextmanager
async def serving(node: Node) -> AsyncIterator[str]:
    """Yields the listener's address."""

    async def health(_: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n")

    with _bind(node) as listener:
        host, port = listener.getsockname()[:2]
        app = Starlette(routes=[Route("/healthz", health)])
        server = _Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))

        async def serve() -> None:
            with anyio.CancelScope(shield=True):
                await server.serve([listener])

        async with background() as tasks:
            tasks.start_soon(serve)
            try:
                yield f"http://{host}:{port}"
            finally:
                server.should_exit = True


def _bind(node: Node) -> socket.socket:
    listen = node.config.http and node.config.http.listen
    try:
        return socket.create_server(values.host_and_port(listen or DEFAULT_LISTEN))
    except OSError as error:
        if listen:
            raise ConfigError(f"http.listen: can't listen on {listen} ({error.strerror}).") from None
        return socket.create_server(("127.0.0.1", 0))
