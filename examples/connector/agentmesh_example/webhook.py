"""A channel for a chat service that posts signed events to us, and takes our messages by HTTP.

An event is {"id", "user", "text"}. X-Signature is the HMAC-SHA256 of X-Timestamp, a colon and the body.
"""

import hmac
import json
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import ClassVar

import anyio
import attrs
import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from agentmesh import values
from agentmesh.connector import (
    BusError,
    ChannelConnector,
    ChannelTraits,
    ConnectorError,
    Context,
    Inbound,
    Inbox,
    Outbound,
    Unavailable,
)

MAX_BODY_BYTES = 1024 * 1024
MAX_AGE = 300


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # Signals belong to the mesh.


@attrs.define(kw_only=True)
class Webhook(ChannelConnector):
    traits: ClassVar[ChannelTraits] = ChannelTraits(mirror=False)

    port: int
    secret: str = attrs.field(repr=False, validator=attrs.validators.min_len(16))
    #: A secret too: such URLs usually hold a key.
    send_url: str = attrs.field(repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=values.strings)

    _context: Context = attrs.field(init=False, repr=False)
    _http: httpx.AsyncClient = attrs.field(init=False, repr=False)
    _socket: socket.socket = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        with socket.create_server(("127.0.0.1", self.port)) as self._socket:
            async with httpx.AsyncClient(timeout=30) as self._http:
                yield

    async def listen(self, inbox: Inbox) -> None:
        app = Starlette(routes=[Route("/", partial(self._receive, inbox), methods=["POST"])])
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=2)
        server = _Server(config)

        async def serve() -> None:
            # uvicorn closes its connections only if it is asked to exit, not if it is cancelled.
            with anyio.CancelScope(shield=True):
                await server.serve([self._socket.dup()])

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                await anyio.sleep_forever()
            finally:
                server.should_exit = True

    async def send(self, message: Outbound) -> None:
        text = f"{message.sender}: {message.text}" if message.labelled else message.text
        try:
            body = {"id": message.id, "user": message.origin.peer, "text": text}
            response = await self._http.post(self.send_url, json=body)
        except httpx.TransportError:
            raise Unavailable("The chat service can't be reached.") from None
        if response.status_code == 429 or response.is_server_error:
            raise Unavailable(f"The chat service answered {response.status_code}.")
        if not response.is_success:
            raise ConnectorError(f"The chat service answered {response.status_code}. Check `send_url`.")

    async def _receive(self, inbox: Inbox, request: Request) -> PlainTextResponse:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                return PlainTextResponse("The event is too large.", 413)
        if not self._is_signed(request, body):
            return PlainTextResponse("The signature is wrong or too old.", 401)
        try:
            event = json.loads(body)
            message = Inbound(text=event["text"].strip(), peer=event["user"], id=event["id"])
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            # Any answer but 200 would make the service send it again.
            self._context.log.warning("Skipped an event that is not a message")
            return PlainTextResponse("skipped")
        if message.peer not in self.allow:
            self._context.log.warning("Ignored %r, who is not in `allow`", message.peer)
            return PlainTextResponse("skipped")
        try:
            await inbox.submit(message)
        except BusError:
            return PlainTextResponse("Not stored. Send it again.", 503)
        return PlainTextResponse("ok")

    def _is_signed(self, request: Request, body: bytes) -> bool:
        stamp = request.headers.get("X-Timestamp", "")
        expected = hmac.new(self.secret.encode(), f"{stamp}:".encode() + body, "sha256").hexdigest()
        given = request.headers.get("X-Signature", "")
        if not hmac.compare_digest(given.encode(), expected.encode()):
            return False
        return stamp.isdecimal() and abs(time.time() - int(stamp)) < MAX_AGE
