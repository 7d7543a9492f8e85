"""The keys and the routes of the ``a2a-server`` channel."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from importlib.metadata import version

import attrs
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import ServerCallContextBuilder, create_agent_card_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from a2a.utils.errors import ContentTypeNotSupportedError, InternalError, InvalidRequestError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from agentmesh.builtin.a2a import links
from agentmesh.builtin.a2a.peer import CARD_PATH
from agentmesh.builtin.listening import listen_key
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.routing import directory
from agentmesh.serve.a2a.allowances import Allowances
from agentmesh.serve.a2a.handler import Handler
from agentmesh.serve.a2a.tasks import Tasks
from agentmesh.serve.api_channel import ApiChannel

_MEDIA_TYPES = ["text/plain", "application/json", "*/*"]

# The SDK logs each bad request, with a traceback and some of its text. A program's own SDK server still may.
_is_our_call = ContextVar("is_our_call", default=False)
for _name in ("a2a.server.routes.jsonrpc_dispatcher", "a2a.utils.version_validator"):
    logging.getLogger(_name).addFilter(lambda record: not _is_our_call.get())


class _Version(ServerCallContextBuilder):
    """A call that names no version means 1.0, as OpenClaw's do. The methods of 0.3 have other names."""

    def build(self, request: Request) -> ServerCallContext:
        named = request.headers.get("a2a-version") or request.query_params.get("A2A-Version")
        return ServerCallContext(state={"headers": {"a2a-version": named or "1.0"}})


@attrs.define(kw_only=True, eq=False, slots=False)
class A2AServer(ApiChannel):
    """Offers each agent of ``may_call`` at ``/agents/NAME``, over JSON-RPC."""

    _address: str = listen_key("127.0.0.1:8771")
    #: Whether a card can be read with no token, as clients expect.
    public_cards: bool = True
    fetch_from: tuple[str, ...] = attrs.field(default=(), converter=links.places)

    def app(self, inbox: ChannelInbox) -> ASGIApp:
        own_version = version("agentmesh")
        allowances = Allowances(self.client, inbox.card.name, self.tokens.keys())

        def addressed(request: Request) -> directory.AgentCard:
            """One that is out of reach looks like one that doesn't exist."""
            agent = self.client.directory.agents.get(request.path_params["agent"])
            if agent is None or not inbox.card.may_reach(agent.name):
                raise HTTPException(404, "There is no such agent here.")
            return agent

        async def card(request: Request) -> Response:
            cache_control = f"{'public' if self.public_cards else 'private'}, max-age=60"
            (route,) = create_agent_card_routes(
                self._card(addressed(request), own_version), cache_control=cache_control
            )
            response: Response = await route.endpoint(request)
            return response

        async def call(request: Request) -> Response:
            agent = addressed(request)
            media_type = request.headers.get("content-type", "json").partition(";")[0]
            if not media_type.strip().lower().endswith("json"):
                error = ContentTypeNotSupportedError("Send the request as application/json.")
                return JSONResponse(build_error_response(None, error))
            _is_our_call.set(True)
            tasks = Tasks(self.client, inbox, allowances, request.state.person, agent)
            return await JsonRpcDispatcher(Handler(tasks, self.fetch_from), _Version()).handle_requests(
                request
            )

        async def refuse(request: Request, error: Exception) -> Response:
            assert isinstance(error, HTTPException)
            is_lost = "agent" not in request.path_params
            response = self.error(
                error.status_code, "An agent is at /agents/NAME." if is_lost else error.detail
            )
            response.headers.update(error.headers or {})
            return response

        routes = [
            Route("/agents/{agent}" + CARD_PATH, card),
            # Some clients add the slash, and not all of them follow a redirect.
            *(Route(path, call, methods=["POST"]) for path in ("/agents/{agent}", "/agents/{agent}/")),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: refuse})

    def error(self, status: int, message: str) -> Response:
        error = InternalError(message) if status >= 500 else InvalidRequestError(message)
        return JSONResponse(build_error_response(None, error), status)

    def is_open_to_all(self, request: Request) -> bool:
        return (
            self.public_cards
            and request.method in ("GET", "HEAD")
            and request.scope["path"].endswith(CARD_PATH)
        )

    def _card(self, agent: directory.AgentCard, own_version: str) -> AgentCard:
        description = agent.description or f"The agent {agent.name}"
        url = f"{self.url}/agents/{agent.name}"
        bearer = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))
        return AgentCard(
            name=agent.name,
            description=description,
            version=own_version,
            supported_interfaces=[
                AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
            ],
            capabilities=AgentCapabilities(streaming=True, push_notifications=False),
            security_schemes={"bearer": bearer},
            security_requirements=[SecurityRequirement(schemes={"bearer": StringList()})],
            default_input_modes=_MEDIA_TYPES,
            default_output_modes=_MEDIA_TYPES,
            skills=[AgentSkill(id=agent.name, name=agent.name, description=description, tags=["general"])],
        )
