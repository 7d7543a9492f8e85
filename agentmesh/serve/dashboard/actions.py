"""What the holder of the dashboard's link can change. Doing any of it twice counts once."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request

from agentmesh.client.door import DoorClient
from agentmesh.control import failed
from agentmesh.control.history import NoSuchChain
from agentmesh.errors import Reason, Refused, UsageError
from agentmesh.serve import access

Action = Callable[[DoorClient, Request], Awaitable[dict[str, Any]]]

_LARGEST_ANSWER = 2**20


async def _stop(client: DoorClient, request: Request) -> dict[str, Any]:
    return {"stopped": await client.stop(_chain(request))}


async def _continue(client: DoorClient, request: Request) -> dict[str, Any]:
    chain = _chain(request)
    state = await client.state_of(chain)
    return {"chain": await client.resume(chain, questions=bool(state and state.attended))}


async def _retry(client: DoorClient, request: Request) -> dict[str, Any]:
    services = client.services
    return {"chain": await failed.repeat(services.engine, services.intake, _chain(request))}


async def _answer(client: DoorClient, request: Request) -> dict[str, Any]:
    """An answer counts as the asker's own words, so a person in a channel gives it there alone."""
    try:
        body = json.loads(await access.read_body(request, _LARGEST_ANSWER))
    except (ValueError, RecursionError):
        body = None
    match body:
        case {"question": str(question), "text": str(text)} if question and text.strip():
            chain = _chain(request)
        case _:
            raise UsageError("An answer needs the `question`'s id, and a `text` that is not blank.")
    if (state := await client.state_of(chain)) and (via := state.origin.via):
        raise Refused(
            f"Only the person who asked can answer, in the channel {via}.", reason=Reason.NOT_ALLOWED
        )
    if not await client.answer(chain, text, question=question):
        raise Refused("That question is no longer open.", reason=Reason.NO_ANSWER)
    return {}


async def _offer_again(client: DoorClient, request: Request) -> dict[str, Any]:
    return {"chain": await client.failed.retry(request.path_params["id"])}


def _chain(request: Request) -> str:
    """By its whole id, since the start of one may come to mean another."""
    chain: str = request.path_params["chain"]
    if not re.fullmatch("[0-9a-f]{32}", chain):
        raise NoSuchChain("To change a chain, give its whole id.")
    return chain


ACTIONS: dict[str, Action] = {
    "chains/{chain}/stop": _stop,
    "chains/{chain}/continue": _continue,
    "chains/{chain}/retry": _retry,
    "chains/{chain}/answer": _answer,
    "failed/{id}/retry": _offer_again,
}
