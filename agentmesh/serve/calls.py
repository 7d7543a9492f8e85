"""``POST /call``: what an agent runs in its shell. ``remote`` is the other end."""

from __future__ import annotations

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agentmesh.client.door import DoorClient
from agentmesh.errors import MeshError, UsageError
from agentmesh.serve import access, frames
from agentmesh.serve.caller import perform
from agentmesh.serve.frames import Call, Failure, Outcome
from agentmesh.tasks import background


async def answer(client: DoorClient, request: Request) -> Response:
    agent = await access.calling_agent(request, client)
    try:
        call = _read(await access.read_body(request, frames.MAX_CALL_BYTES))
        outcome = None
        async with background() as tasks:
            tasks.start_soon(_cancel_on_hang_up, request, tasks.cancel_scope)
            outcome = await perform(agent, call)
    except MeshError as error:
        return _response(Outcome(error=Failure.of(error)), access.status_of(error))
    if outcome is None:
        raise ClientDisconnect
    return _response(outcome, 200)


def _read(body: bytes) -> Call:
    try:
        call = frames.decode(Call, body)
    except ValueError as error:
        raise UsageError(f"This call can't be read: {error}.") from None
    if any(limit is not None for limit in (call.max_hops, call.max_turns, call.max_tokens, call.max_cost)):
        raise UsageError("An agent's call is under its chain's limits, and can't set its own.")
    return call


async def _cancel_on_hang_up(request: Request, scope: anyio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


def _response(outcome: Outcome, status: int) -> Response:
    return Response(frames.encode(outcome), status, media_type="application/json")
