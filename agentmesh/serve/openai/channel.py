"""The routes of ``openai-server``."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import attrs
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentmesh.builtin.listening import listen_key
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.chat import Approval, Verdict
from agentmesh.errors import MeshError, UnknownAgent, nearest
from agentmesh.routing.directory import AgentCard
from agentmesh.serve.api_channel import ApiChannel
from agentmesh.serve.openai import links
from agentmesh.serve.openai.approvals import Approvals
from agentmesh.serve.openai.exchange import Door, Exchange
from agentmesh.serve.openai.output import Output, error_response, response_for
from agentmesh.serve.openai.places import Places
from agentmesh.serve.openai.request import read
from agentmesh.serve.openai.retries import Tries
from agentmesh.tasks import background

_ROUTES = "This server has GET /v1/models and POST /v1/chat/completions. A client's base URL ends in /v1."


@attrs.define(kw_only=True, eq=False, slots=False)
class OpenAIServer(ApiChannel):
    """Serves any client of OpenAI's chat API. A model is an agent."""

    _address: str = listen_key("127.0.0.1:8770")

    _approvals: Approvals = attrs.field(init=False, factory=Approvals, repr=False)

    def app(self, inbox: ChannelInbox) -> ASGIApp:
        door = Door(
            self.client, inbox, Places(self.client), self._approvals, links.Links(self.client, self.url)
        )
        routes = [
            Route("/v1/models", partial(_models, door)),
            Route("/v1/models/{name}", partial(_model, door)),
            Route("/v1/chat/completions", partial(_complete, door), methods=["POST"]),
            Route(links.PATH + "{secret}/{name}", door.links.download),
        ]
        return Starlette(
            routes=routes, exception_handlers=dict.fromkeys([HTTPException, MeshError, 500], _refuse)
        )

    def error(self, status: int, message: str) -> Response:
        return error_response(status, message)

    def is_open_to_all(self, request: Request) -> bool:
        return bool(request.scope["path"].startswith(links.PATH))

    async def ask_approval(self, approval: Approval) -> Verdict:
        return await self._approvals.ask(approval)


async def _models(door: Door, request: Request) -> Response:
    return JSONResponse({"object": "list", "data": [_described(card) for card in _offered(door).values()]})


async def _model(door: Door, request: Request) -> Response:
    return JSONResponse(_described(_find(door, request.path_params["name"])))


async def _complete(door: Door, request: Request) -> ASGIApp:
    person, headers = request.state.person, request.headers
    scope = (door.inbox.card.name, person, headers.get("x-openwebui-chat-id"))
    # A long history with its images takes a while, which other clients must not wait for.
    chat = await anyio.to_thread.run_sync(read, await request.body(), *scope)
    _find(door, chat.model)
    tries = Tries(door.client, chat, headers.get("x-stainless-retry-count"))

    async def respond(_: Scope, receive: Receive, send: Send) -> None:
        output = Output(chat, send)

        async def notice_hang_up() -> None:
            await receive()
            connected.cancel()

        with anyio.CancelScope() as connected:
            try:
                async with background() as tasks:
                    tasks.start_soon(notice_hang_up)
                    tasks.start_soon(output.keep_alive)
                    result = await Exchange(door, person, chat, tries, output).run()
            except MeshError as error:
                await output.fail(error)
            else:
                await output.finish(result)

    return respond


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, MeshError):
        return response_for(error)
    if not isinstance(error, HTTPException):
        return error_response(500, "The server failed. The mesh's log has the cause.")
    is_about_route = error.detail in ("Not Found", "Method Not Allowed")
    return error_response(error.status_code, _ROUTES if is_about_route else error.detail)


def _offered(door: Door) -> dict[str, AgentCard]:
    return {card.name: card for card in door.client.agents if door.inbox.card.may_reach(card.name)}


def _find(door: Door, model: str) -> AgentCard:
    """An agent outside ``may_call`` is unknown, so that no error gives its name away."""
    offered, name = _offered(door), model[:200]
    with suppress(UnknownAgent):
        if card := offered.get(door.client.directory.find(name).name):
            return card
    raise UnknownAgent(f"There is no model {name[:80]!r}. A model is an agent. {nearest(name, offered)}")


def _described(card: AgentCard) -> dict[str, Any]:
    return {
        "id": card.name,
        "object": "model",
        "created": 0,
        "owned_by": "agentmesh",
        "description": card.description,
    }
