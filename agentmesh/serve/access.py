"""Who may make a request, and how much it may hold."""

from __future__ import annotations

import hmac
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agentmesh.calls.advice import where_tokens_come_from
from agentmesh.client.door import DoorClient
from agentmesh.errors import BusError, MeshError, Refused
from agentmesh.settings import HttpSettings

_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})


class OwnNamesOnly:
    """Keeps out web pages: those of other sites, and those that point a name of theirs at this machine."""

    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app = app
        self._listed = {_hostname(host) for host in settings.hosts} - {""}
        self._own = {*_LOOPBACK, *self._listed, _hostname(settings.listen or "")} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # A listener on all addresses has the one that this connection came to.
        reached = scope["server"][0].removeprefix("::ffff:")
        app = self._app
        if _hostname(host) not in {*self._own, reached}:
            app = _foreign("Host")
        elif origin and origin.partition("://")[2] != host and _hostname(origin) not in self._listed:
            app = _foreign("Origin")
        await app(scope, receive, send)


async def calling_agent(request: Request, client: DoorClient) -> DoorClient:
    if agent := await client.for_token(bearer_token(request)):
        return agent
    advice = where_tokens_come_from(client.directory)
    raise unauthorized(f"This needs the token of one of this mesh's agents. {advice}")


def check_operator(request: Request, client: DoorClient, reading: str) -> None:
    """``reading`` is ``[http] token``, which collectors of metrics are given, and which changes nothing."""
    given = bearer_token(request).encode("latin-1")
    if hmac.compare_digest(given, client.services.tokens.for_acting(reading).encode()):
        return
    if not hmac.compare_digest(given, reading.encode()):
        raise unauthorized("This needs the dashboard's token, [http] token, as a bearer token.")
    if request.method not in ("GET", "HEAD"):
        raise HTTPException(403, "This token only reads. Open the link that `agentmesh dashboard` prints.\n")


def status_of(error: MeshError) -> int:
    return 503 if isinstance(error, BusError) else 409 if isinstance(error, Refused) else 400


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"A request can hold {limit // 2**20} MiB. Send less at a time.\n")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _hostname(address: str) -> str:
    """The name in a URL, in ``name:port`` or in a bare IPv6 address; "" if there is none."""
    if address.count(":") > 1 and "[" not in address and "://" not in address:
        return address.lower()
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _foreign(header: str) -> Response:
    return PlainTextResponse(f"This {header} header is foreign. To allow it, add it to [http] hosts.\n", 403)


def unauthorized(why: str) -> HTTPException:
    return HTTPException(401, why + "\n", {"WWW-Authenticate": "Bearer"})


async def _unavailable(_: Request, error: Exception) -> Response:
    return PlainTextResponse(f"{error}\n", 503)


async def _nobody_listens(_: Request, error: Exception) -> Response:
    return Response(status_code=400)


ERROR_HANDLERS: dict[Any, Any] = {BusError: _unavailable, ClientDisconnect: _nobody_listens}
