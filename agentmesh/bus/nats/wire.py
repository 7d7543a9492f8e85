"""Requests and subscriptions on one NATS connection."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentmesh.bus.nats.connection import Connection
from agentmesh.bus.nats.fast_path import Header
from agentmesh.errors import BusError, Reason, Refused


class NoAnswer(BusError):
    """A request timed out, or could not be sent. It may still take effect."""


class NoResponders(NoAnswer):
    """Nobody listens on the subject."""


class DiskFull(NoAnswer, Refused):
    """The embedded server is down until its disk has room: a refusal to a sender, an outage to the rest."""

    reason = Reason.STORAGE_FULL


def status_of(message: Msg) -> str | None:
    """The code of a message that the server made, such as "503" for no responders."""
    return message.headers.get("Status") if message.headers and not message.data else None


class Wire:
    """The mesh's use of a connection. A turn makes several requests, so each is cheaper than nats-py's."""

    def __init__(self, client: Connection) -> None:
        self.client = client
        self._inbox = client.new_inbox() + "."
        self._numbers = itertools.count()
        #: By the subject of the answer: its future, its deadline, and whether the server itself owes it.
        self._open: dict[str, tuple[asyncio.Future[Msg | None], float, bool]] = {}
        #: One timer serves all requests, which is cheaper than one each.
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        #: Called after each reconnect.
        self.on_reconnect: list[Callable[[], None]] = []

    async def start(self) -> None:
        await self.client.listen(self._inbox + "*", self._answered)

    def reconnected(self) -> None:
        # Another node's answer may still come, but the server's went with the old connection.
        for answer, _, to_server in self._open.values():
            if to_server:
                _settle(answer, None)
        for callback in list(self.on_reconnect):
            callback()

    @property
    def clustered(self) -> bool:
        return bool(self.client.server_info.get("cluster"))

    async def publish(
        self, subject: str, data: bytes = b"", *, reply: str = "", header: Header | None = None
    ) -> None:
        """Best effort: nothing confirms it, and an outage may drop it."""
        if not self.client.try_publish(subject, data, reply, header):
            with suppress(NatsError):
                await self.client.publish(subject, data, reply, header)

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        *,
        timeout: float,
        header: Header | None = None,
        to_server: bool = False,
    ) -> Msg:
        reply = f"{self._inbox}{next(self._numbers)}"
        answer: asyncio.Future[Msg | None] = self._loop.create_future()
        deadline = self._loop.time() + timeout
        self._open[reply] = answer, deadline, to_server
        self._expire_by(deadline)
        try:
            if not self.client.try_publish(subject, data, reply, header):
                # Buffering it during an outage would only apply it late, after the caller has moved on.
                if not self.client.is_connected:
                    raise NoAnswer("The connection to NATS is down.")
                await self.client.publish(subject, data, reply, header)
            message = await answer
        except NatsError as error:
            raise NoAnswer(f"Can't send to NATS: {error}") from error
        finally:
            del self._open[reply]
        if message is None:
            raise NoAnswer("NATS did not answer in time.")
        if status_of(message) == "503":
            raise NoResponders(f"Nothing on the NATS server answers at {subject}.")
        return message

    @asynccontextmanager
    async def subscription(self, subject: str, callback: Callable[[Msg], None]) -> AsyncIterator[None]:
        try:
            subscription = await self.client.listen(subject, callback)
        except NatsError as error:
            raise NoAnswer(f"Can't subscribe on NATS: {error}") from error
        try:
            yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(NatsError):
                await subscription.unsubscribe()

    def _answered(self, message: Msg) -> None:
        if request := self._open.get(message.subject):
            _settle(request[0], message)

    def _expire_by(self, deadline: float) -> None:
        if self._timer:
            if self._timer.when() <= deadline:
                return
            # Left to fire, it would set timers of its own, and under load they would multiply.
            self._timer.cancel()
        self._timer = self._loop.call_at(deadline, self._expire)

    def _expire(self) -> None:
        now, self._timer = self._loop.time(), None
        for answer, deadline, _ in self._open.values():
            if deadline <= now:
                _settle(answer, None)
            else:
                self._expire_by(deadline)


def _settle(answer: asyncio.Future[Msg | None], message: Msg | None) -> None:
    if not answer.done():
        answer.set_result(message)
