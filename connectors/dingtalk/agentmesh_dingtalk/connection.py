"""The Stream connection: it takes each message into the mesh, and only then acknowledges it."""

from __future__ import annotations

import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import attrs

from agentmesh.kit.bots.choices import Choices
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.sockets import Closed, Socket, open_socket
from agentmesh.kit.events import skipping
from agentmesh.kit.gate import Gate
from agentmesh_dingtalk.api import TOPIC, Api, Json
from agentmesh_dingtalk.reader import group_of, read

_NO_RESPONSE = '{"response":null}'
_NO_USER_ID = (
    "Ignored a sender who has no user id. DingTalk gives none for people outside the organisation, "
    "and none at all until the robot is published."
)


@attrs.frozen(kw_only=True)
class Connection:
    """One robot's messages on their way in. It outlives each connection."""

    _api: Api
    _self_id: str
    _proxy: str | None
    _gate: Gate
    _lanes: Lanes
    _hearing: Hearing
    _choices: Choices
    _log: logging.Logger

    async def attend(self, up: Callable[[], None]) -> None:
        """Serves one connection, until DingTalk asks for a new one."""
        url = await self._api.stream_url()
        async with open_socket(url, platform="DingTalk", log=self._log, proxy=self._proxy) as socket:
            up()
            while True:
                frame = await socket.receive_json()
                with skipping(self._log):
                    if frame["headers"]["topic"] == "disconnect":
                        return
                    await self._handle(frame, partial(_acknowledge, socket, frame["headers"]["messageId"]))

    async def _handle(self, frame: Json, acknowledge: Callable[[str], Awaitable[None]]) -> None:
        topic = frame["headers"]["topic"]
        if topic == TOPIC:
            with skipping(self._log):
                message = json.loads(frame["data"])
                chat = group_of(message) or str(message.get("senderStaffId"))
                await self._lanes.add(chat, partial(self._take, message, acknowledge))
                return
        # What is ignored is acknowledged too, or it might come again.
        await acknowledge(frame["data"] if topic == "ping" else _NO_RESPONSE)

    async def _hears(self, message: Json) -> bool:
        group, sender = group_of(message), message.get("senderStaffId")
        if not sender:
            return self._gate.refuse(_NO_USER_ID)
        words, name = str(message.get("text") or message.get("content")), str(message.get("senderNick") or "")
        return await self._gate.hears(sender, words, name=name, group=group)

    async def _take(self, message: Json, acknowledge: Callable[[str], Awaitable[None]]) -> None:
        with skipping(self._log):
            if await self._hears(message):
                said = read(message, self._self_id)
                if not self._choices.take(said.inbound):
                    await self._hearing.submit(*said)
        await acknowledge(_NO_RESPONSE)


async def _acknowledge(socket: Socket, id: str, data: str) -> None:
    headers = {"messageId": id, "contentType": "application/json"}
    # If the message then comes again, the mesh knows it by its id.
    with suppress(Closed):
        await socket.send({"code": 200, "message": "OK", "headers": headers, "data": data})
