"""Runs an ASGI application on uvicorn, as one part of a program."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentmesh import values
from agentmesh.errors import ConfigError

DEFAULT_LISTEN = "127.0.0.1:8750"

_MAX_CONNECTIONS = 2048
# Longer than clients keep an idle connection, so that none sends a call into one that is closing.
_IDLE_CONNECTION = 75
_TIME_TO_TIDY_UP = 6.0


class _Unlogged(H11Protocol):
    """A URL may hold a token. uvicorn's own switch changes a global logger, and any handler undoes it."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.access_log = False
        super().connection_made(transport)


def bind(listen: str | None, key: str = "http.listen") -> socket.socket:
    """With no address, the default one; or a free port, if that is taken."""
    host, port = values.host_and_port(listen or DEFAULT_LISTEN)
    try:
        if ":" in host:
            everywhere = host == "::" and socket.has_dualstack_ipv6()
            return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=everywhere)
        return socket.create_server((host, port))
    except OSError as error:
        if listen is None:
            return socket.create_server((host, 0))
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ConfigError(
            f"{key}: can't listen on {listen} ({cause}). Choose another address, or stop what uses it."
        ) from None


def url_of(listener: socket.socket) -> str:
    """Where a program on this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


@asynccontextmanager
async def running(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Leaving cancels the open requests, since a stream or an ask could go on for hours."""
    requests: set[anyio.CancelScope] = set()

    async def cancellable(scope: Scope, receive: Receive, send: Send) -> None:
        with anyio.CancelScope() as request:
            requests.add(request)
            try:
                await app(scope, receive, send)
            finally:
                requests.remove(request)

    config = uvicorn.Config(
        cancellable,
        interface="asgi3",
        http=_Unlogged,
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_keep_alive=_IDLE_CONNECTION,
    )
    config.load()
    # Not `serve`, which takes over the program's signals, polls, and waits for every stream to end.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        with anyio.move_on_after(_TIME_TO_TIDY_UP, shield=True):
            for acceptor in server.servers:
                acceptor.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            # Lets each request learn that its connection is gone, so that uvicorn expects no response.
            await anyio.lowlevel.checkpoint()
            for request in requests:
                request.cancel()
            if server.server_state.tasks:
                await asyncio.wait(server.server_state.tasks)
