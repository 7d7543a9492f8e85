"""The way to the mesh's WebSocket channel."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from websockets.asyncio import client as asynchronous
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync import client as synchronous

NAME = "agentmesh"

_POLL = 0.25
# At debug level the library logs the token and every message.
_NO_LOG = logging.Logger(__name__, logging.CRITICAL + 1)


class MeshError(Exception):
    """A failure to use the mesh, whose text is for a model or a log."""


class Unreachable(MeshError):
    """A failure to connect, so that nothing was sent."""


@dataclass(frozen=True)
class Line:
    """The way from inside Hermes to the mesh's WebSocket channel."""

    url: str
    token: str = field(repr=False)
    timeout: float

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        session: str | None,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> str:
        """Blocks. Each call has a connection of its own, since hanging up is what cancels it."""
        frame = {"type": "call", "id": 1, "tool": tool, "arguments": arguments, "session": session}
        deadline = time.monotonic() + self.timeout
        try:
            socket = synchronous.connect(f"{self.url}?features=calls-only", **self._options())
        except (OSError, WebSocketException) as error:
            raise self._failure(error) from None
        try:
            with socket:
                socket.send(json.dumps(frame))
                while time.monotonic() < deadline:
                    if not is_wanted():
                        raise MeshError("The call was cancelled.")
                    try:
                        answer = json.loads(socket.recv(_POLL))
                    except TimeoutError:
                        continue
                    if answer["type"] == "result":
                        return str(answer["text"])
                    if answer["type"] == "error":
                        raise MeshError(f"The mesh could not run the call. {answer['text']}")
        except (OSError, WebSocketException):
            raise MeshError("The mesh went away before it answered.") from None
        raise MeshError(f"There was no answer in {self.timeout:g} s, so the call was cancelled.")

    async def late_answers(self, on_connected: Callable[[], None]) -> AsyncGenerator[dict[str, Any], None]:
        """Yields ``message`` frames, and raises ``MeshError`` when the connection has ended."""
        try:
            async with asynchronous.connect(self.url, **self._options()) as socket:
                on_connected()
                async for data in socket:
                    if (frame := json.loads(data))["type"] == "message":
                        yield frame
        except (OSError, WebSocketException) as error:
            raise self._failure(error) from None
        raise MeshError(f"The mesh at {self.url} closed the connection.")

    def _options(self) -> dict[str, Any]:
        return {
            "additional_headers": {"Authorization": f"Bearer {self.token}"},
            "proxy": None,
            "max_size": 32 * 2**20,
            "open_timeout": 20,
            "ping_interval": 20,
            "ping_timeout": 20,
            "close_timeout": 2,
            "logger": _NO_LOG,
        }

    def _failure(self, error: Exception) -> MeshError:
        if not isinstance(error, InvalidStatus):
            # The library's own errors can quote the header that holds the token.
            cause = getattr(error, "strerror", None) or type(error).__name__
            return Unreachable(f"The mesh at {self.url} can't be reached ({cause}). Is it running?")
        if (status := error.response.status_code) >= 500:
            return Unreachable(f"The mesh at {self.url} can't be reached (HTTP {status}).")
        cure = "Run `agentmesh link --apply` for this agent again, and restart Hermes."
        return MeshError(f"The mesh at {self.url} refused the connection (HTTP {status}). {cure}")
