"""What an open page is sent: one JSON object a line, each with one key.

``start``    the time now. Recent events follow, then new ones. It comes again after a skip ahead.
``event``    an ``Event``
``current``  the time now. The recent events have all been sent.
``status``   a ``MeshStatus`` with ``time`` and ``log_text``. It comes every second or so, as a sign of life.
``problem``  why the feed ends
"""

from __future__ import annotations

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import anyio
import attrs
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from agentmesh.client.door import DoorClient
from agentmesh.errors import BusError, Reason, Refused
from agentmesh.events import Event
from agentmesh.tasks import background

Write = Callable[[str, object], Awaitable[None]]

_RECENT_EVENTS = 1000
_LONGEST_LAG = 10.0
_LONGEST_TEXT = 200
_STATUS_EVERY = 1.0
# Less than the page waits for a line, so that it can tell a silent NATS from a silent node.
_TIME_FOR_STATUS = 10.0


class Feed(StreamingResponse):
    """Nothing is queued for a slow reader: the next event stays in NATS until the last one is written."""

    def __init__(
        self, client: DoorClient, headers: Mapping[str, str], is_allowed: Callable[[], bool]
    ) -> None:
        super().__init__(
            (), headers={**headers, "X-Accel-Buffering": "no"}, media_type="application/x-ndjson"
        )
        self._client = client
        self._is_allowed = is_allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        write = partial(_write, send)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with background() as tasks:

            async def until_it_fails(job: Callable[[Write], Awaitable[None]]) -> None:
                try:
                    await job(write)
                except (BusError, Refused) as error:
                    await write("problem", str(error))
                    tasks.cancel_scope.cancel()

            if scope["method"] == "GET":
                tasks.start_soon(until_it_fails, self._send_events)
                tasks.start_soon(until_it_fails, self._send_status)
                await self.listen_for_disconnect(receive)
        await send({"type": "http.response.body"})

    async def _send_events(self, write: Write) -> None:
        while True:
            newest = await self._newest()
            async with self._client.events(last=_RECENT_EVENTS) as events:
                await write("start", time.time())
                if newest is None:
                    await write("current", time.time())
                sent = 0
                async for event in events:
                    # Events from before `log_text` was turned off still hold their text.
                    is_shown = self._client.services.bus.roster.log_text or event.type == "connector"
                    text = event.text[:_LONGEST_TEXT] if is_shown else ""
                    await write("event", attrs.asdict(event) | {"text": text})
                    if newest and (event == newest or event.time > newest.time):
                        newest = None
                        await write("current", time.time())
                    sent += 1
                    if sent % _RECENT_EVENTS == 0 and await self._is_stale(event):
                        break

    async def _newest(self) -> Event | None:
        async with self._client.events(last=1, follow=False) as events:
            return await anext(events, None)

    async def _is_stale(self, event: Event) -> bool:
        """A mesh can outrun its reader, who would then watch an ever older past."""
        return (await self._newest() or event).time - event.time > _LONGEST_LAG

    async def _send_status(self, write: Write) -> None:
        while True:
            if not self._is_allowed():
                raise Refused("The token has changed.", reason=Reason.NOT_ALLOWED)
            if not self._client.is_connected:
                raise BusError("This node is not connected to NATS.")
            with anyio.move_on_after(_TIME_FOR_STATUS) as asking:
                status = await self._client.status()
            if asking.cancelled_caught:
                raise BusError("NATS does not answer this node.")
            log_text = self._client.services.bus.roster.log_text
            await write("status", attrs.asdict(status) | {"time": time.time(), "log_text": log_text})
            await anyio.sleep(_STATUS_EVERY)


async def _write(send: Send, key: str, value: object) -> None:
    line = json.dumps({key: value}, separators=(",", ":")) + "\n"
    await send({"type": "http.response.body", "body": line.encode(), "more_body": True})
