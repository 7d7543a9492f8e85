"""The gateway: the WebSocket on which Discord sends events, and replays those that a short break lost."""

from __future__ import annotations

import random
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import attrs

from agentmesh.connector import ConnectorError, Unavailable
from agentmesh.kit.bots.sockets import Closed, Socket, open_socket
from agentmesh.kit.events import skipping
from agentmesh_discord.api import TOKEN_CURE, WRONG_TOKEN, Json
from agentmesh_discord.bot import Bot

INTENT_CURE = "Switch on Message Content Intent, on the Bot page of Discord's developer portal."

_EVENT, _HEARTBEAT, _IDENTIFY, _RESUME, _RECONNECT, _INVALID_SESSION = 0, 1, 2, 6, 7, 9
_GUILDS, _GUILD_MESSAGES, _DIRECT_MESSAGES, _MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15
# Closing with 1000 or 1001 would end the session.
_KEEP_THE_SESSION = 4000
_SESSION_IS_OVER = (4007, 4009)
_FATAL = {
    4004: f"{WRONG_TOKEN} {TOKEN_CURE}",
    4011: "The bot is in too many servers for one connection. Make a bot for the mesh alone.",
    4014: f"Discord denies the bot the text of messages. {INTENT_CURE}",
    **dict.fromkeys((4010, 4012, 4013), "Discord no longer takes this version of the connector."),
}
_MAX_RESUMES = 3
# Discord resets the token of a bot that uses up its 1,000 sessions of a day.
_SPARE_SESSIONS = 20


@attrs.define
class _Session:
    """What it takes to resume."""

    id: str
    url: str
    #: Those since the last that worked.
    resumes: int = 0


@attrs.define
class Connection:
    """A bot's connections, one after another. ``READY`` tells ``handle`` that events may have been lost."""

    _bot: Bot
    _token: str = attrs.field(repr=False)
    _proxy: str | None = attrs.field(repr=False)
    _handle: Callable[[str, Json], Awaitable[None]]
    _session: _Session | None = None
    _sequence: int | None = None

    async def attend(self, up: Callable[[], None]) -> None:
        """Serves one connection, to its end."""
        if self._session and self._session.resumes < _MAX_RESUMES:
            self._session.resumes += 1
            url = self._session.url
        else:
            self._session = self._sequence = None
            url = await self._url_for_a_new_session()
        if not self._bot.api.is_discords(url):
            raise ConnectorError(
                "The gateway is not on Discord's servers, so it gets no token. Check `base_url`."
            )
        async with (
            open_socket(
                f"{url}?v=10&encoding=json",
                platform="Discord",
                log=self._bot.context.log,
                proxy=self._proxy,
                close_code=_KEEP_THE_SESSION,
            ) as socket,
            anyio.create_task_group() as tasks,
        ):
            try:
                interval = (await socket.receive_json(30))["d"]["heartbeat_interval"] / 1000
                await socket.send(self._greeting())
                tasks.start_soon(self._keep_beating, socket, interval)
                # Each beat is answered, so a longer silence is a dead connection.
                while await self._take(await socket.receive_json(1.5 * interval), socket, up):
                    pass
            except Closed as closed:
                if closed.code in _FATAL:
                    raise ConnectorError(_FATAL[closed.code]) from None
                if closed.code in _SESSION_IS_OVER:
                    self._session = None
                raise
            tasks.cancel_scope.cancel()

    async def _url_for_a_new_session(self) -> str:
        found = await self._bot.api.request("GET", "/gateway/bot")
        if (limit := found["session_start_limit"])["remaining"] <= _SPARE_SESSIONS:
            raise Unavailable(
                "The bot has started nearly all of the sessions that Discord allows in a day, and waits "
                "for the next. Look for a program that keeps restarting with its token.",
                retry_after=limit["reset_after"] / 1000,
            )
        return str(found["url"])

    def _greeting(self) -> Json:
        if self._session:
            place = {"session_id": self._session.id, "seq": self._sequence}
            return {"op": _RESUME, "d": {"token": self._token, **place}}
        intents = _GUILDS | _GUILD_MESSAGES | _DIRECT_MESSAGES | self._bot.reads_content * _MESSAGE_CONTENT
        properties = {"os": sys.platform, "browser": "agentmesh", "device": "agentmesh"}
        return {"op": _IDENTIFY, "d": {"token": self._token, "intents": intents, "properties": properties}}

    async def _keep_beating(self, socket: Socket, interval: float) -> None:
        await anyio.sleep(interval * random.random())
        # The reader meets the end too, after the events that came before it.
        with suppress(Closed):
            while True:
                await socket.send({"op": _HEARTBEAT, "d": self._sequence})
                await anyio.sleep(interval)

    async def _take(self, frame: Json, socket: Socket, up: Callable[[], None]) -> bool:
        """Returns whether the connection goes on."""
        op, name, data = frame.get("op"), frame.get("t", ""), frame.get("d", {})
        if op == _HEARTBEAT:
            await socket.send({"op": _HEARTBEAT, "d": self._sequence})
        elif op == _INVALID_SESSION and not data:
            self._session = None
        elif op == _EVENT:
            with skipping(self._bot.context.log):
                await self._handle(name, data)
                if name == "READY":
                    # Not sooner: a session that is resumed does not catch up.
                    self._session = _Session(data["session_id"], data["resume_gateway_url"])
            if name in ("READY", "RESUMED") and self._session:
                self._session.resumes = 0
                up()
            if isinstance(frame.get("s"), int):
                self._sequence = frame["s"]
        return op not in (_RECONNECT, _INVALID_SESSION)
