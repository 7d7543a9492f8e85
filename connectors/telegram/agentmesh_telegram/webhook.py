"""Receives updates over HTTP. Answering 200 confirms one, so that waits until it is stored."""

from __future__ import annotations

import hmac
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentmesh import values
from agentmesh.connector import BusError, ConnectorError, Unavailable
from agentmesh_telegram.api import Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.intake import ALLOWED_UPDATES, JOIN_SECONDS, Intake, is_update

MAX_BODY_BYTES = 1024 * 1024
_BODY_SECONDS = 30
_WAITING_KEY = "waiting"
_MAX_WAITING_BYTES = 400_000


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the mesh's business."""
        yield


class Webhook:
    def __init__(self, bot: Bot, intake: Intake, secret: str) -> None:
        self._bot = bot
        self._intake = intake
        self._secret = secret
        self._lock = anyio.Lock()
        #: Requests run in uvicorn's tasks, which our own cancellation does not reach.
        self._storing: set[anyio.CancelScope] = set()
        #: Pieces of albums and pastes. Telegram sends a chat's next update only once the last is
        #: confirmed, so they can't wait there; they wait in the store.
        self._waiting: list[Json] = []

    async def serve(self, url: str, listen: str) -> None:
        self._waiting = await self._bot.context.store.get(_WAITING_KEY) or []
        # The secret, not the path, tells Telegram from others; a proxy may rewrite the path.
        app = Starlette(routes=[Route("/{path:path}", self._receive, methods=["POST"])])
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            limit_concurrency=256,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        with _bind(listen) as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_run, server, listener)
                try:
                    await self._register(url)
                    await self._keep_flushing()
                finally:
                    server.should_exit = True
                    for scope in self._storing:
                        scope.cancel()

    async def _register(self, url: str) -> None:
        parameters = {"url": url, "secret_token": self._secret, "allowed_updates": ALLOWED_UPDATES}
        try:
            await self._bot.api.call("setWebhook", parameters)
        except Refusal as refusal:
            if refusal.code == 429:
                raise Unavailable(str(refusal)) from None
            raise

    async def _keep_flushing(self) -> None:
        while True:
            await self._bot.clock.sleep(JOIN_SECONDS)
            if self._waiting:
                await self._take()

    async def _take(self, *new: Json) -> None:
        async with self._lock:
            updates = list({update["update_id"]: update for update in (*self._waiting, *new)}.values())
            waiting = await self._intake.take(updates, wait=len(json.dumps(updates)) < _MAX_WAITING_BYTES)
            if waiting != self._waiting:
                await self._bot.context.store.put(_WAITING_KEY, waiting)
                self._waiting = waiting

    async def _receive(self, request: Request) -> Response:
        given = request.headers.get("x-telegram-bot-api-secret-token", "")
        if not hmac.compare_digest(given.encode(), self._secret.encode()):
            return Response(status_code=403)
        body = bytearray()
        try:
            with anyio.fail_after(_BODY_SECONDS):
                async for block in request.stream():
                    body += block
                    if len(body) > MAX_BODY_BYTES:
                        return Response(status_code=413)
            update = json.loads(body)
        except (TimeoutError, ClientDisconnect):
            return Response(status_code=408)
        except (ValueError, RecursionError):
            update = None
        if not is_update(update):
            # Any other status would bring it back, ahead of everything else in its chat.
            self._bot.context.log.warning("Skipped a webhook request that holds no update.")
            return Response()
        return Response(status_code=200 if await self._store(update) else 503)

    async def _store(self, update: Json) -> bool:
        with anyio.CancelScope() as scope:
            self._storing.add(scope)
            try:
                await self._take(update)
            except BusError as error:
                self._bot.context.log.warning("An update was not stored; Telegram will repeat it. %s", error)
            else:
                return True
            finally:
                self._storing.remove(scope)
        return False


async def _run(server: uvicorn.Server, listener: socket.socket) -> None:
    # Cancelled, it would leave its connections open. It ends by `should_exit`.
    with anyio.CancelScope(shield=True):
        await server.serve([listener])


def _bind(listen: str) -> socket.socket:
    host, port = values.host_and_port(listen)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConnectorError(
            f"Can't listen on {listen} ({error.strerror}). Give each bot its own `webhook_listen`."
        ) from None
