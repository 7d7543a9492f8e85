"""Runs an ASGI application on uvicorn, as one part of a program."""

from __future__ import annotations

import asyncio
import ipaddress
import math
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import h11
import uvicorn
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentmesh import values
from agentmesh.errors import ConfigError

DEFAULT_LISTEN = "127.0.0.1:8750"
TOO_SLOW = "The request came too slowly."

_MAX_CONNECTIONS = 2048
# Longer than clients keep an idle connection, so that none sends a call into one that is closing.
_IDLE_CONNECTION = 75
_TIME_FOR_HEADERS = 20.0
_TIME_TO_READ = 60.0
_TIME_TO_TIDY_UP = 6.0


class _Connection(H11Protocol):
    """Ends when its client stalls. uvicorn waits for ever for a request's headers, and for a reader."""

    #: The answer to headers that come too slowly.
    too_slow: Response
    _header_timer: asyncio.TimerHandle | None = None
    _reader_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        # A URL may hold a token. uvicorn's own switch changes a global logger, and any handler undoes it.
        self.access_log = False
        super().connection_made(transport)
        self._time_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._header_timer)
        _cancel(self._reader_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_headers()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._time_reader(math.inf)

    def resume_writing(self) -> None:
        _cancel(self._reader_timer)
        super().resume_writing()

    def _time_headers(self) -> None:
        """The rest of a body that was refused, and is thrown away, has the same time."""
        if self.cycle and not self.cycle.response_complete:
            _cancel(self._header_timer)
            self._header_timer = None
        elif self._header_timer is None:
            self._header_timer = self.loop.call_later(_TIME_FOR_HEADERS, self._give_up)

    def _give_up(self) -> None:
        self._header_timer = None
        if self.cycle and not self.cycle.response_complete:
            return  # A request that was queued behind another has begun meanwhile.
        if self.conn.our_state is h11.IDLE and not self.transport.is_closing():
            headers = [*self.too_slow.raw_headers, (b"connection", b"close")]
            head = h11.Response(status_code=408, reason=b"Request Timeout", headers=headers)
            self.transport.write(self.conn.send(head) + self.too_slow.body)
        self.transport.close()

    def _time_reader(self, unsent_before: float) -> None:
        if (unsent := self.transport.get_write_buffer_size()) >= unsent_before:
            self.transport.abort()
        else:
            self._reader_timer = self.loop.call_later(_TIME_TO_READ, self._time_reader, unsent)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()


def bind(listen: str | None) -> socket.socket:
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
            f"http.listen: can't listen on {listen} ({cause}). Choose another address, or stop what uses it."
        ) from None


def url_of(listener: socket.socket) -> str:
    """Where a program on this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


@asynccontextmanager
async def running(
    app: ASGIApp, listener: socket.socket, too_slow: Response | None = None
) -> AsyncIterator[None]:
    """Leaving cancels the open requests, since a stream or an ask could go on for hours."""
    requests: set[anyio.CancelScope] = set()

    class Connection(_Connection):
        """One of this listener's."""

    Connection.too_slow = too_slow or PlainTextResponse(TOO_SLOW + "\n", 408)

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
        http=Connection,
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
