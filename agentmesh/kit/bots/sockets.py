"""The WebSocket on which a platform sends a bot its events. Its URL is often a secret, and is never shown."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NoReturn

import anyio
import attrs
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from agentmesh.connector import Context, Inbox, Unavailable, innermost
from agentmesh.kit.pacing import Clock
from agentmesh.kit.proxies import proxy_for

__all__ = ["MAX_EVENT_BYTES", "Closed", "Socket", "open_socket", "stay_connected"]

MAX_EVENT_BYTES = 2**20
# A larger frame ends the connection, since it can't be skipped without holding it.
_MAX_FRAME_BYTES = 32 * 2**20
_LONGEST_PAUSE = 60
# At debug level, websockets logs the URL and every frame.
_WIRE_LOG = logging.Logger("wire", logging.CRITICAL)


class Closed(Unavailable):
    """The end of a connection. ``code`` is the platform's, or None if it gave none."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


@attrs.frozen
class Socket:
    """An open connection. Each method raises ``Closed`` once it has ended."""

    _connection: ClientConnection
    _platform: str
    _log: logging.Logger

    async def receive(self, patience: float | None = None) -> bytes:
        """The next frame that is not oversized. Silence for ``patience`` seconds is a dead connection."""
        while True:
            with self._closing(), anyio.fail_after(patience):
                frame = await self._connection.recv(decode=False)
            if len(frame) <= MAX_EVENT_BYTES:
                return frame
            self._log.warning("Skipped an event of %d bytes: the limit is %d.", len(frame), MAX_EVENT_BYTES)

    async def receive_json(self, patience: float | None = None) -> dict[str, Any]:
        """The next frame that is a JSON object."""
        while True:
            try:
                if isinstance(event := json.loads(await self.receive(patience)), dict):
                    return event
            except (ValueError, RecursionError):
                pass
            self._log.warning("Skipped an event that is not a JSON object.")

    async def send(self, frame: bytes | dict[str, Any]) -> None:
        """Sends bytes as a binary frame, and a dict as JSON text."""
        with self._closing():
            await self._connection.send(frame if isinstance(frame, bytes) else json.dumps(frame))

    @contextmanager
    def _closing(self) -> Iterator[None]:
        try:
            yield
        except ConnectionClosed as closed:
            code = closed.rcvd.code if closed.rcvd else None
            cause = f"code {code}" if code else "with no goodbye"
            raise Closed(f"The connection to {self._platform} ended ({cause}).", code) from None
        except TimeoutError:
            raise Closed(f"The connection to {self._platform} has gone silent.") from None


@asynccontextmanager
async def open_socket(
    url: str, *, platform: str, log: logging.Logger, proxy: str | None = None, close_code: int = 1000
) -> AsyncIterator[Socket]:
    """Raises ``Unavailable`` if it can't be opened. Without ``proxy`` it takes the environment's."""
    try:
        connection = await connect(
            url,
            proxy=proxy or proxy_for(url),
            open_timeout=20,
            close_timeout=1,
            max_size=_MAX_FRAME_BYTES,
            logger=_WIRE_LOG,
        )
    except (OSError, ValueError, WebSocketException) as error:
        # The errors' own texts may hold the URL.
        cause = f"HTTP {error.response.status_code}" if isinstance(error, InvalidStatus) else None
        raise Unavailable(
            f"{platform}'s WebSocket can't be opened ({cause or type(error).__name__}). "
            "Check the network and `proxy`."
        ) from None
    try:
        yield Socket(connection, platform, log)
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close(close_code)


async def stay_connected(
    attend: Callable[[Callable[[], None]], Awaitable[object]], context: Context, inbox: Inbox, clock: Clock
) -> NoReturn:
    """Runs ``attend(up)`` again when it returns or raises ``Unavailable``. It calls ``up()`` once it works.

    Platforms end connections as a matter of routine, so only a second end in a row marks the bot as down.
    """
    failures = 0

    def up() -> None:
        nonlocal failures
        if failures > 1:
            context.report(None)
            inbox.wake()
        failures = 0

    while True:
        began, problem, asked = clock.now(), "The platform keeps ending the connection.", 0.0
        try:
            try:
                await attend(up)
            except ExceptionGroup as group:
                raise innermost(group) from None
        except Unavailable as error:
            problem, asked = str(error), error.retry_after or 0
            context.log.info("%s", problem)
        failures = min(failures + 1, 10)
        if failures > 1:
            context.report(problem)
        await clock.sleep(max(asked, began + min(2 ** (failures - 1), _LONGEST_PAUSE) - clock.now()))
