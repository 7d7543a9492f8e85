"""The official SDK's own server, with its task store, around a function."""

from contextlib import asynccontextmanager

from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from agentmesh.serve import listener

TOKEN = "remote-secret"


class Remote(AgentExecutor):
    """``work(context, updater)`` does each message. ``meddle(app, scope, receive, send)`` sees each call."""

    def __init__(self, work):
        self._work = work
        self.messages, self.cancelled, self.requests = [], [], []
        self.meddle = lambda app, *call: app(*call)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self._work(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def sdk_server(work, *, streaming=True, binding="JSONRPC", version="1.0", claims=None):
    remote, socket = Remote(work), listener.bind("127.0.0.1:0")
    remote.url = listener.url_of(socket)
    way = AgentInterface(
        url=f"{claims or remote.url}/rpc", protocol_binding=binding, protocol_version=version
    )
    card = AgentCard(
        name="Remote",
        description="A peer",
        version="1",
        supported_interfaces=[way],
        capabilities=AgentCapabilities(streaming=streaming),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[AgentSkill(id="all", name="all", description="Anything", tags=["all"])],
    )
    handler = DefaultRequestHandler(remote, InMemoryTaskStore(), card)
    calls = (
        create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
        if binding == "JSONRPC"
        else create_rest_routes(handler, path_prefix="/rpc")
    )
    app = Starlette(routes=[*create_agent_card_routes(card), *calls])

    async def guarded(scope, receive, send):
        path, token = scope["path"], Request(scope).headers.get("authorization")
        remote.requests.append((path, token))
        if path.startswith("/files/"):
            await Response(b"figures")(scope, receive, send)
        elif not path.startswith("/rpc"):
            await app(scope, receive, send)
        elif token == f"Bearer {TOKEN}":
            await remote.meddle(app, scope, receive, send)
        else:
            await Response(status_code=401)(scope, receive, send)

    try:
        async with listener.running(guarded, socket):
            yield remote
    finally:
        await handler.aclose()
