"""The long connection: Feishu sends each event on it until the event is acknowledged."""

from __future__ import annotations

import base64
import json
import logging
from collections.abc import Callable
from contextlib import suppress

import anyio
import attrs
import httpx

from agentmesh.kit.bots.sockets import Closed, Socket, open_socket
from agentmesh.kit.events import skipping
from agentmesh.kit.pacing import Clock
from agentmesh_feishu.api import Api, Json
from agentmesh_feishu.frames import Frame, Pieces, ping
from agentmesh_feishu.intake import Intake


@attrs.define(kw_only=True)
class Connection:
    """An app's way to its events. Each connection needs an address of its own."""

    _api: Api
    _intake: Intake
    _proxy: str | None
    _clock: Clock
    _log: logging.Logger
    _ping_seconds: float = 120

    async def attend(self, up: Callable[[], None]) -> None:
        endpoint, pieces = await self._api.endpoint(), Pieces()
        self._configure(endpoint.get("ClientConfig") or {})
        service = int(httpx.URL(endpoint["URL"]).params["service_id"])
        async with (
            open_socket(endpoint["URL"], platform="Feishu", log=self._log, proxy=self._proxy) as socket,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(self._keep_pinging, socket, service)
            await self._intake.catch_up()
            while True:
                data = await socket.receive(patience=2 * self._ping_seconds + 30)
                up()
                with skipping(self._log):
                    frame = Frame.decode(data)
                    if frame.headers["type"] == "pong":
                        self._configure(json.loads(frame.payload or b"{}"))
                    elif frame.headers["type"] == "event" and (event := pieces.join(frame)) is not None:
                        await self._intake.handle(event, _Receipt(socket, frame).confirm)

    def _configure(self, settings: Json) -> None:
        self._ping_seconds = min(max(1, settings.get("PingInterval") or self._ping_seconds), 600)

    async def _keep_pinging(self, socket: Socket, service: int) -> None:
        while True:
            await socket.send(ping(service))
            await self._clock.sleep(self._ping_seconds)


@attrs.frozen
class _Receipt:
    """The acknowledgement of one event, which only the socket that brought it can take."""

    _socket: Socket
    _frame: Frame

    async def confirm(self, toast: str) -> None:
        """Whoever pressed a button sees the toast."""
        answer: Json = {"code": 200}
        if toast:
            shown = json.dumps({"toast": {"type": "info", "content": toast}})
            answer["data"] = base64.b64encode(shown.encode()).decode()
        # The event then comes again, and is known as a repeat.
        with suppress(Closed):
            await self._socket.send(self._frame.answer(json.dumps(answer).encode()))
