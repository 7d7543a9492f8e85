"""The dashboard's paths."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources
from urllib.parse import quote

import attrs
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from agentmesh.client.door import DoorClient
from agentmesh.control.history import NoSuchChain
from agentmesh.errors import MeshError, Reason
from agentmesh.kit.filenames import bare
from agentmesh.serve import access
from agentmesh.serve.dashboard import chains
from agentmesh.serve.dashboard.actions import ACTIONS
from agentmesh.serve.dashboard.feed import Feed

_HEADERS = {
    # Trusted types with no policy make the browser refuse to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Not `mimetypes`: the system's table may name a type under which a browser won't run a script.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_ROWS_OF_USAGE = 50

#: A reload can change it.
Token = Callable[[], str]
Handler = Callable[[DoorClient, Request], Awaitable[Response | chains.Json]]


def routes(client: DoorClient, token: Token) -> list[Route]:
    readings: dict[str, Handler] = {
        "feed": partial(_feed, token),
        "usage": _usage,
        "attention": lambda client, _: chains.attention(client),
        "chains": lambda client, request: chains.page(client, request.query_params),
        "chains/{chain}": lambda client, request: chains.story(client, **request.path_params),
        "chains/{chain}/messages/{message}": lambda client, request: chains.text_of(
            client, **request.path_params
        ),
        "chains/{chain}/files/{ref}": _download,
    }
    return _files() + [
        Route(f"/dashboard/{path}", partial(_for_operator, client, token, handler), methods=[method])
        for method, handlers in (("GET", readings), ("POST", ACTIONS))
        for path, handler in handlers.items()
    ]


async def _for_operator(client: DoorClient, token: Token, handler: Handler, request: Request) -> Response:
    """The token is in a header and in no cookie, so no other site can make a browser send it."""
    access.check_operator(request, client, token())
    try:
        answer = await handler(client, request)
    except MeshError as error:
        return PlainTextResponse(f"{error}\n".encode(errors="replace"), _status_of(error), _HEADERS)
    if isinstance(answer, Response):
        return answer
    return Response(json.dumps(answer), headers=_HEADERS, media_type="application/json")


def _status_of(error: MeshError) -> int:
    is_gone = isinstance(error, NoSuchChain) or error.reason == Reason.EXPIRED
    return 404 if is_gone else access.status_of(error)


def _files() -> list[Route]:
    """Read once, so that a request names no file, and an upgrade on disk can't mix two releases."""
    return [
        Route(
            "/" if file.name == "index.html" else f"/dashboard/{file.name}",
            partial(_file, file.read_bytes(), media_type),
        )
        for file in (resources.files(__package__) / "static").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]


async def _file(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, headers=_HEADERS, media_type=media_type)


async def _feed(token: Token, client: DoorClient, _: Request) -> Response:
    accepted = token()
    return Feed(client, _HEADERS, is_allowed=lambda: token() == accepted)


async def _download(client: DoorClient, request: Request) -> Response:
    """Never under its own media type, which an agent chose."""
    file = await client.history.file(**request.path_params)
    headers = _HEADERS | {
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(bare(file.name))}",
    }
    return Response(file.data, headers=headers, media_type="application/octet-stream")


async def _usage(client: DoorClient, _: Request) -> chains.Json:
    agents, peers = await client.usage_today()
    return {
        "total": attrs.asdict(agents.total.usage),
        "agents": [attrs.asdict(row) for row in agents.rows[:_ROWS_OF_USAGE]],
        "peers": [attrs.asdict(row) for row in peers.rows[:_ROWS_OF_USAGE]],
        "truncated": max(len(agents.tallies), len(peers.tallies)) > _ROWS_OF_USAGE,
    }
