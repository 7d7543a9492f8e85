"""A channel for a chat service that posts signed events to us, and takes our messages by HTTP.

An event is {"id", "user", "text"}. X-Signature is the HMAC-SHA256 of X-Timestamp, a colon and the body.
A message is {"id", "user", "html"} and shows at most 2,000 characters. The same id twice is one message.
"""

import hmac
import html
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar

import anyio
import attrs
import httpx
from starlette.requests import Request
from starlette.responses import Response

from agentmesh import values
from agentmesh.connector import (
    ChannelConnector,
    ChannelTraits,
    ConnectorError,
    Context,
    Inbound,
    Inbox,
    Outbound,
    Unavailable,
)
from agentmesh.kit import http, webhooks
from agentmesh.kit.delivery import deliver
from agentmesh.kit.gate import Gate
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate
from agentmesh.kit.parts import Part, parts_of
from agentmesh.kit.styled import Room, Span, Styled

MAX_AGE = 300
ROOM = Room(length=2000)
PACE = Pace(limits=[Rate(20, 1)])
TAGS = {"bold": "b", "italic": "i", "strikethrough": "s"}


def mark(span: Span, content: str) -> str:
    if span.type == "link":
        return f'<a href="{html.escape(span.url)}">{content}</a>'
    tag = TAGS.get(span.type, span.type)
    return f"<{tag}>{content}</{tag}>"


@attrs.define(kw_only=True)
class Webhook(ChannelConnector):
    """A bot of that service, in direct chats."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(mirror=False)

    port: int
    secret: str = attrs.field(repr=False, validator=attrs.validators.min_len(16))
    #: A secret too: such URLs usually hold a key.
    send_url: str = attrs.field(repr=False, converter=http.a_url)
    allow: tuple[str, ...] = attrs.field(default=(), converter=values.strings)

    _context: Context = attrs.field(init=False, repr=False)
    _http: httpx.AsyncClient = attrs.field(init=False, repr=False)
    _budget: Budget[str] = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        self._budget = Budget(Clock(), lambda chat: PACE, overall=Rate(50, 1))
        async with http.open_client(self.send_url, timeout=30) as self._http:
            yield

    async def listen(self, inbox: Inbox) -> None:
        gate = Gate(self._context.log, inbox, self.allow)
        with await webhooks.bind(f"127.0.0.1:{self.port}", "Change `port`.", self._context) as listener:
            async with webhooks.serving(listener, partial(self._receive, inbox, gate), self._context.log):
                await anyio.sleep_forever()

    async def send(self, message: Outbound) -> None:
        parts = await anyio.to_thread.run_sync(partial(parts_of, message, ROOM, files=False))
        await deliver(self._context, message, parts, partial(self._post, message))

    async def _post(self, message: Outbound, number: int, part: Part) -> None:
        assert isinstance(part, Styled)  # This channel carries no files.
        user = message.origin.peer
        body = {"id": f"{message.id}-{number}", "user": user, "html": part.render(mark, html.escape)}
        async with self._budget.spend(user):
            with http.reaching(lambda cause: f"The chat service can't be reached ({cause})."):
                response = await self._http.post(self.send_url, json=body)
        if response.status_code == 429 or response.is_server_error:
            raise Unavailable(f"The chat service answered {response.status_code}.")
        if not response.is_success:
            raise ConnectorError(f"The chat service answered {response.status_code}. Check `send_url`.")

    async def _receive(self, inbox: Inbox, gate: Gate, request: Request) -> Response:
        body = await webhooks.read_body(request)
        if not self._is_signed(request, body):
            return Response("The signature is wrong or too old.", 401)
        try:
            event = json.loads(body)
            message = Inbound(text=event["text"].strip(), peer=event["user"], id=event["id"])
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            # Any answer but 200 would make the service send it again.
            self._context.log.warning("Skipped an event that is not a message")
            return Response()
        if gate.admits(message.peer):
            await inbox.submit(message)
        return Response()

    def _is_signed(self, request: Request, body: bytes) -> bool:
        stamp = request.headers.get("X-Timestamp", "")
        expected = hmac.new(self.secret.encode(), f"{stamp}:".encode() + body, "sha256").hexdigest()
        given = request.headers.get("X-Signature", "")
        if not hmac.compare_digest(given.encode(), expected.encode()):
            return False
        return stamp.isdecimal() and abs(time.time() - int(stamp)) < MAX_AGE
