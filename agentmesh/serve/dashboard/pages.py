"""The dashboard's paths."""

from __future__ import annotations

import json
from functools import partial
from importlib import resources

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentmesh.client.door import DoorClient
from agentmesh.control.trace import trace_of
from agentmesh.events import Event
from agentmesh.serve import access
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
_EVENTS_OF_A_CHAIN = 3000
_ROWS_OF_USAGE = 50


def routes(client: DoorClient, token: str) -> list[Route]:
    return [
        *_files(),
        Route("/dashboard/feed", partial(_feed, client, token)),
        Route("/dashboard/chains/{chain}", partial(_chain, client, token)),
        Route("/dashboard/usage", partial(_usage, client, token)),
    ]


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


async def _feed(client: DoorClient, token: str, request: Request) -> Response:
    access.check_operator(request, token)
    return Feed(client, _HEADERS)


async def _chain(client: DoorClient, token: str, request: Request) -> Response:
    access.check_operator(request, token)
    events: list[Event] = []
    left_out = False
    async with client.events(chain=request.path_params["chain"], follow=False) as stored:
        async for event in stored:
            if left_out := len(events) == _EVENTS_OF_A_CHAIN:
                break
            events.append(event)
    trace = trace_of(events)
    if trace is None:
        raise HTTPException(404, "There is no such chain. It never began, or is older than `retention`.\n")
    body = json.dumps(attrs.asdict(trace) | {"truncated": left_out})
    return Response(body, headers=_HEADERS, media_type="application/json")


async def _usage(client: DoorClient, token: str, request: Request) -> Response:
    access.check_operator(request, token)
    agents, peers = await client.usage_today()
    body = {
        "total": attrs.asdict(agents.total.usage),
        "agents": [attrs.asdict(row) for row in agents.rows[:_ROWS_OF_USAGE]],
        "peers": [attrs.asdict(row) for row in peers.rows[:_ROWS_OF_USAGE]],
        "truncated": max(len(agents.tallies), len(peers.tallies)) > _ROWS_OF_USAGE,
    }
    return Response(json.dumps(body), headers=_HEADERS, media_type="application/json")
