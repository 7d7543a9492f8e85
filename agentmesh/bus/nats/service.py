"""``agentmesh.<mesh>.ask.<agent>``: the way in for programs that speak only NATS."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from nats import micro
from nats.errors import Error as NatsError
from nats.micro.request import Request

from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.wire import Wire
from agentmesh.errors import MeshError, Refused, UnknownAgent, UsageError, describe
from agentmesh.redaction import get_logger, redact
from agentmesh.tasks import background

log = get_logger("agentmesh.bus")

_SERVICE_VERSION = "1.0.0"
_ERROR_CODES = (
    (UnknownAgent, "404"),
    (UsageError, "400"),
    (Refused, "429"),
    (MeshError, "503"),
    (Exception, "500"),
)


@asynccontextmanager
async def ask_service(
    wire: Wire, layout: Layout, ask: Callable[[str, bytes], Awaitable[dict[str, Any]]]
) -> AsyncIterator[None]:
    prefix = f"{layout.prefix}.ask."

    async def respond(request: Request) -> None:
        with suppress(NatsError, ValueError):
            try:
                result = await ask(request.subject.removeprefix(prefix), request.data)
                await request.respond(_fitted(result, wire.client.max_payload))
            except Exception as error:
                code = next(code for cls, code in _ERROR_CODES if isinstance(error, cls))
                if code == "500":
                    log.exception("A request on %s failed", request.subject)
                text = redact(describe(error))
                await request.respond_error(
                    code, json.dumps(text)[1:-1][:500], json.dumps({"error": text}).encode()
                )

    async with background() as tasks:

        async def start(request: Request) -> None:
            # The client runs a subscription's callbacks one at a time.
            tasks.start_soon(respond, request)

        service = await micro.add_service(
            wire.client, name="agentmesh", version=_SERVICE_VERSION, metadata={"mesh": layout.mesh}
        )
        try:
            await service.add_endpoint(name="ask", subject=prefix + "*", handler=start)
            yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(NatsError):
                await service.stop()


def _fitted(result: dict[str, Any], limit: int) -> bytes:
    for transcript in (result["transcript"], ()):
        data = json.dumps(result | {"transcript": transcript}, ensure_ascii=False).encode()
        if len(data) < limit:
            return data
    raise Refused(
        f"The result of chain {result['chain']} is larger than the server's max_payload. Use a client."
    )
