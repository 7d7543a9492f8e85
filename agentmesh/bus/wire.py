"""Requests and subscriptions on one NATS connection."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentmesh.bus.client import LastingClient
from agentmesh.errors import BusError


class NoAnswer(BusError):
    """A request timed out, or could not be sent. It may still take effect."""


class NoResponders(NoAnswer):
    """Nobody listens on the subject."""


def status_of(message: Msg) -> str | None:
    """The code of a message that the server made, such as "503" for no responders."""
    return message.headers.get("Status") if message.headers and not message.data else None


class Wire:
    """A turn makes several requests, so this keeps each far cheaper than the client's own ``request``."""

    def __init__(self, client: LastingClient) -> None:
        self.client = client
        self._inbox = client.new_inbox() + "."
        self._numbers = itertools.count()
        self._answers: dict[str, asyncio.Future[Msg | None]] = {}
        self._owed_by_server: set[str] = set()
        self._loop = asyncio.get_running_loop()
        #: Called after each reconnect.
        self.on_reconnect: list[Callable[[], None]] = []

    async def start(self) -> None:
        async def deliver(message: Msg) -> None:
            _settle(self._answers.get(message.subject), message)

        await self.client.subscribe(self._inbox + "*", cb=deliver)

    def reconnected(self) -> None:
        # Another node's answer may still come, but the server's went with the old connection.
        for reply in self._owed_by_server:
            _settle(self._answers[reply], None)
        for callback in list(self.on_reconnect):
            callback()

    @property
    def clustered(self) -> bool:
        return bool(self.client.server_info.get("cluster"))

    async def publish(self, subject: str, data: bytes = b"", *, reply: str = "") -> None:
        """Best effort: nothing confirms it, and an outage may drop it."""
        try:  # noqa: SIM105 - on the hot path
            await self.client.publish(subject, data, reply)
        except NatsError:
            pass

    async def request(
        self,
        subject: str,
        data: bytes = b"",
        *,
        timeout: float,
        headers: dict[str, str] | None = None,
        to_server: bool = False,
    ) -> Msg:
        reply = f"{self._inbox}{next(self._numbers)}"
        answer: asyncio.Future[Msg | None] = self._loop.create_future()
        self._answers[reply] = answer
        if to_server:
            self._owed_by_server.add(reply)
        timer = self._loop.call_later(timeout, _settle, answer, None)
        try:
            # Buffering it during an outage would only apply it late, after the caller has moved on.
            if not self.client.is_connected:
                raise NoAnswer("The connection to NATS is down.")
            await self.client.publish(subject, data, reply, headers)
            message = await answer
        except NatsError as error:
            raise NoAnswer(f"Can't send to NATS: {error}") from error
        finally:
            timer.cancel()
            del self._answers[reply]
            self._owed_by_server.discard(reply)
        if message is None:
            raise NoAnswer("NATS did not answer in time.")
        if status_of(message) == "503":
            raise NoResponders(f"Nothing on the NATS server answers at {subject}.")
        return message

    @asynccontextmanager
    async def subscription(self, subject: str, callback: Callable[[Msg], None]) -> AsyncIterator[None]:
        async def deliver(message: Msg) -> None:
            callback(message)

        try:
            subscription = await self.client.subscribe(subject, cb=deliver)
        except NatsError as error:
            raise NoAnswer(f"Can't subscribe on NATS: {error}") from error
        try:
            yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(NatsError):
                await subscription.unsubscribe()


def _settle(answer: asyncio.Future[Msg | None] | None, message: Msg | None) -> None:
    if answer is not None and not answer.done():
        answer.set_result(message)
