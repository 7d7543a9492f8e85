"""A server for a platform that posts its events. A 200 confirms one, so none goes out before it is stored."""

from __future__ import annotations

import errno
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentmesh import values
from agentmesh.connector import BusError, ConnectorError, Context
from agentmesh.kit.downloads import TooLarge, read_at_most

__all__ = ["bind", "read_body", "serving"]

_MAX_BODY_BYTES = 1024 * 1024
_BODY_SECONDS = 30
_BIND_PAUSE = 0.5
# The last run may still hold the port, and at boot the address may not be there yet.
_PASSING = (errno.EADDRINUSE, errno.EADDRNOTAVAIL)


class _Server(uvicorn.Server):
    """A uvicorn that leaves signals to the mesh."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def bind(address: str, cure: str, context: Context) -> socket.socket:
    """A listening socket. While the address is busy it waits, and the connector shows as down.

    Raises ``ConnectorError`` for an address that waiting won't give. Both texts end in ``cure``.
    """
    host, port = values.host_and_port(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    while True:
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            problem = f"Can't listen on {address} ({error.strerror}). {cure}"
            if error.errno not in _PASSING:
                raise ConnectorError(problem) from None
            context.report(problem)
            await anyio.sleep(_BIND_PAUSE)
        else:
            context.report(None)
            return listener


@asynccontextmanager
async def serving(
    listener: socket.socket, receive: Callable[[Request], Awaitable[Response]], log: logging.Logger
) -> AsyncIterator[None]:
    """Gives every POST to ``receive``. One that meets a ``BusError``, or the block's end, gets a 503."""
    # Requests run in uvicorn's tasks, which our own cancellation does not reach.
    running: set[anyio.CancelScope] = set()

    async def answer(request: Request) -> Response:
        with anyio.CancelScope() as scope:
            running.add(scope)
            try:
                if not server.should_exit:
                    return await receive(request)
            except BusError as error:
                log.warning("An event was not stored; its sender will repeat it. %s", error)
            finally:
                running.remove(scope)
        return Response(status_code=503)

    async def run() -> None:
        # Cancelled, it would leave its connections open. It ends by `should_exit`.
        with anyio.CancelScope(shield=True), listener.dup() as own:
            await server.serve([own])

    config = uvicorn.Config(
        # A secret, not the path, tells the platform from others; a proxy may rewrite the path.
        Starlette(routes=[Route("/{path:path}", answer, methods=["POST"])]),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        limit_concurrency=256,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        try:
            yield
        finally:
            server.should_exit = True
            for scope in running:
                scope.cancel()


async def read_body(request: Request) -> bytes:
    """Ends the request with a 413 beyond 1 MiB, and with a 408 after 30 seconds."""
    try:
        with anyio.fail_after(_BODY_SECONDS):
            return await read_at_most(request.stream(), _MAX_BODY_BYTES)
    except TooLarge:
        raise HTTPException(413) from None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408) from None
