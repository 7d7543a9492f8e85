"""Socket Mode: the connection on which Slack sends its envelopes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
import attrs
from anyio.abc import TaskGroup, TaskStatus

from agentmesh.connector import ConnectorError
from agentmesh.kit.bots.sockets import Closed, Socket, open_socket
from agentmesh.kit.events import skipping
from agentmesh_slack.api import CONNECT, Json
from agentmesh_slack.bot import Bot
from agentmesh_slack.intake import Intake

# Slack warns about ten seconds before it ends a connection.
_LAST_SECONDS = 15


@attrs.frozen(kw_only=True)
class Connection:
    """An app's connections. One that Slack is about to end is read on while the next is opened."""

    _bot: Bot
    _app_token: str = attrs.field(repr=False)
    _proxy: str | None = attrs.field(repr=False)
    _intake: Intake
    _tasks: TaskGroup

    async def attend(self, up: Callable[[], None]) -> None:
        """Returns when it is time for the next connection."""
        url = (await self._bot.api.request(CONNECT, token=self._app_token))["url"]
        await self._tasks.start(self._hold, url, up)

    async def _hold(self, url: str, up: Callable[[], None], *, task_status: TaskStatus[None]) -> None:
        async with open_socket(url, platform="Slack", log=self._bot.context.log, proxy=self._proxy) as socket:
            await self._read_until("hello", socket)
            await self._intake.catch_up()
            up()
            if (await self._read_until("disconnect", socket)).get("reason") == "link_disabled":
                raise ConnectorError("Socket Mode is off. Switch it on in the Slack app's settings.")
            task_status.started()
            with suppress(Closed), anyio.move_on_after(_LAST_SECONDS):
                await self._read_until("the end", socket)

    async def _read_until(self, kind: str, socket: Socket) -> Json:
        while (frame := await socket.receive_json(30 if kind == "hello" else None)).get("type") != kind:
            if "envelope_id" in frame:
                confirm: Callable[[str], Awaitable[None]] = partial(_confirm, socket, frame["envelope_id"])
                is_queued = False
                with skipping(self._bot.context.log):
                    is_queued = await self._intake.queue(frame["type"], frame["payload"], confirm)
                if not is_queued:
                    await confirm("")
        return frame


async def _confirm(socket: Socket, envelope: str, text: str) -> None:
    """If the connection has gone, Slack sends the envelope again. ``text`` answers a slash command."""
    with suppress(Closed):
        await socket.send({"envelope_id": envelope} | ({"payload": {"text": text}} if text else {}))
