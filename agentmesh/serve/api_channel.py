"""What the channels that are HTTP APIs share: a listener, a token for each person, and bounds."""

from __future__ import annotations

import hmac
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import anyio
import attrs
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentmesh.builtin.listening import ListeningChannel
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.client.door import UsesClient
from agentmesh.connector import (
    ChannelTraits,
    Inbox,
    Outbound,
    Progress,
    register_secret,
)
from agentmesh.kit.http import a_url
from agentmesh.serve import access, listener

#: The largest file, in base64, with room for the rest.
MAX_BODY_BYTES = 72 * 2**20
# Parsing holds up the whole node, for a time that grows with the number of values, however small.
_MOST_VALUES = 100_000
_LONGEST_SILENCE = 30.0
_TIME_FOR_A_BODY = 600.0


def _tokens(instance: object, field: object, tokens: Mapping[str, str]) -> None:
    for token in tokens.values():
        register_secret(token)
    if not tokens:
        raise ValueError('expected a token for each person, as in { ann = "${ANN_TOKEN}" }')
    if bad := [name for name, token in tokens.items() if not (token.isascii() and token.split() == [token])]:
        raise ValueError(f"expected a token of ASCII characters with no spaces for {bad[0]!r}")
    if len(set(tokens.values())) < len(tokens):
        raise ValueError("expected a different token for each person, since it says who they are")


@attrs.define(kw_only=True, eq=False, slots=False)
class ApiChannel(ListeningChannel, UsesClient):
    """Begins chains through its inbox, which applies the channel's keys, and follows them by a client."""

    # Its owner names the people, so a name means nothing outside this channel.
    traits: ClassVar[ChannelTraits] = ChannelTraits(chosen_ids=True, mirror=False)

    tokens: dict[str, str] = attrs.field(repr=False, validator=_tokens)
    #: Where callers reach it, if that is not ``listen``.
    public_url: str | None = attrs.field(default=None, converter=attrs.converters.optional(a_url))

    @abstractmethod
    def app(self, inbox: ChannelInbox) -> ASGIApp:
        """It gets only whole requests, with the token's person as ``request.state.person``."""

    @abstractmethod
    def error(self, status: int, message: str) -> Response:
        """In the protocol's own shape."""

    def is_open_to_all(self, request: Request) -> bool:
        """Whether it needs no token. Its person may then be None."""
        return False

    @property
    def url(self) -> str:
        own = listener.url_of(self._socket) if self._socket else f"http://{self._address}"
        return (self.public_url or own).rstrip("/")

    async def listen(self, inbox: Inbox) -> None:
        assert self._socket is not None and isinstance(inbox, ChannelInbox)
        app, too_slow = partial(self._admit, self.app(inbox)), self.error(408, listener.TOO_SLOW)
        async with listener.running(app, self._socket.dup(), too_slow):
            await anyio.sleep_forever()

    async def send(self, message: Outbound) -> None:
        """Callers read a chain from its log, where it is for as long as ``retention``."""

    async def show_progress(self, progress: Progress) -> None:
        await self.client.show_to_followers(progress)

    async def _admit(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, partial(_promptly, receive))
        given = access.bearer_token(request).encode("latin-1")
        people = [name for name, token in self.tokens.items() if hmac.compare_digest(given, token.encode())]
        request.state.person = people[0] if people else None
        try:
            if not people and not self.is_open_to_all(request):
                raise access.unauthorized("This needs one of the channel's `tokens`, as a bearer token.")
            with anyio.fail_after(_TIME_FOR_A_BODY):
                unread = [await access.read_body(request, MAX_BODY_BYTES if people else 0)]
            if _has_too_many_values(unread[0]):
                raise HTTPException(
                    413, f"A request can hold {_MOST_VALUES:,} JSON values. Send large data as a file."
                )
        except ClientDisconnect:
            return
        except (HTTPException, TimeoutError) as error:
            # Any other refusal leaves it open: a client that is still sending would see only a reset.
            too_slow = HTTPException(408, listener.TOO_SLOW, {"Connection": "close"})
            refusal = error if isinstance(error, HTTPException) else too_slow
            response = self.error(refusal.status_code, refusal.detail.strip())
            response.headers.update(refusal.headers or {})
            await response(scope, receive, send)
            return

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        await app(scope, replay, send)


def _has_too_many_values(body: bytes) -> bool:
    """Counts, without parsing, the commas and opening brackets that are outside strings."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value and its key have four quotation marks at most. What is left unsplit counts as outside.
    outside = b"".join(plain.split(b'"', 4 * _MOST_VALUES)[::2])
    return sum(map(outside.count, b",[{")) > _MOST_VALUES


async def _promptly(receive: Receive) -> Message:
    with anyio.fail_after(_LONGEST_SILENCE):
        return await receive()
