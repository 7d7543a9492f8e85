"""a2a-sdk: JSON-RPC over HTTP, straight from caller to agent. It stores nothing on disk."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from a2a.types import AgentCapabilities, AgentCard, AgentInterface

from benchmarks.systems import LANES, TIMEOUT, Ask


def _card(port: int) -> AgentCard:
    url = f"http://127.0.0.1:{port}/"
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    return AgentCard(name="echo", supported_interfaces=[interface], capabilities=AgentCapabilities())


@asynccontextmanager
async def agent(port: int) -> AsyncIterator[None]:
    import uvicorn
    from a2a.helpers import new_text_message
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import EventQueue
    from a2a.server.request_handlers import LegacyRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore
    from starlette.applications import Starlette

    class Echo(AgentExecutor):  # type: ignore[misc]
        async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
            await event_queue.enqueue_event(new_text_message(context.get_user_input()))

        async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
            """An echo is over before it can be cancelled."""

    # It takes about half the CPU time of the default handler.
    handler = LegacyRequestHandler(Echo(), InMemoryTaskStore(), _card(port))
    application = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    # Connections stay open while the other systems have their turn.
    config = uvicorn.Config(application, http="httptools", log_level="warning", timeout_keep_alive=3600)
    server = uvicorn.Server(config)
    # With the protocol named, asyncio turns Nagle's algorithm off, as it does on uvicorn's own sockets.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", port))
        listener.listen(LANES)
        serving = asyncio.create_task(server.serve([listener]))
        yield
        server.should_exit = True
        await serving


@asynccontextmanager
async def caller(port: int) -> AsyncIterator[Ask]:
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.helpers import get_stream_response_text, new_text_message
    from a2a.types import Role, SendMessageRequest

    async with AsyncExitStack() as stack:
        # A client for each lane: httpx searches its whole pool for each request, which is slow when shared.
        clients = []
        context, limits = httpx.create_ssl_context(), httpx.Limits(keepalive_expiry=None)
        for _ in range(LANES):
            http = httpx.AsyncClient(verify=context, limits=limits, timeout=TIMEOUT, trust_env=False)
            config = ClientConfig(streaming=False, httpx_client=await stack.enter_async_context(http))
            clients.append(await create_client(_card(port), config))

        async def ask(session: int, text: str) -> str:
            message = new_text_message(text, context_id=str(session), role=Role.ROLE_USER)
            responses = clients[session].send_message(SendMessageRequest(message=message))
            return "".join([get_stream_response_text(response) async for response in responses])

        yield ask
