"""JSON-RPC lines over a child's standard input and output, within bounds."""

from __future__ import annotations

import json
import math
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from agentmesh.process import Child

#: Where a prompt's ``usage`` is found in its result's ``_meta``.
USAGE = "agentmesh.usage"

_MAX_LINE_BYTES = 32 * 1024 * 1024
_MAX_STRAY_LINES = 100
_MAX_UNREAD = 1000
_UPDATES = (
    "agent_message_chunk",
    "agent_thought_chunk",
    "current_mode_update",
    "notice",
    "plan",
    "session_info_update",
    "tool_call",
    "tool_call_update",
    "usage_update",
    "user_message_chunk",
)
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)


class Pipe:
    """A transport for the SDK, whose own one buffers without limit and hides what it can't parse."""

    def __init__(self, child: Child) -> None:
        self.ended = anyio.Event()
        #: What the program did wrong, as the rest of a sentence that opens with its name.
        self.offence: str | None = None
        #: The first line since the last message that was not a message.
        self.stray = ""
        self.heard_at = -math.inf
        self._stdin = child.stdin
        self._stdout = BufferedByteReceiveStream(child.stdout)
        self._unread = 0

    async def send(self, message: dict[str, Any]) -> None:
        if self._unread >= _MAX_UNREAD:
            self._end("has stopped reading its input")
            raise ConnectionError
        self._unread += 1
        try:
            await self._stdin.send(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        except _CLOSED:
            self._end()
            raise ConnectionError from None
        finally:
            self._unread -= 1

    async def receive(self) -> dict[str, Any] | None:
        strays = 0
        while (line := await self._read_line()) is not None:
            if (message := _parsed(line)) is not None:
                strays, self.stray, self.heard_at = 0, "", anyio.current_time()
                if _is_wanted(message):
                    return _with_usage_kept(message)
                continue
            # Some programs print a banner or a warning, and then work.
            self.stray = self.stray or line[:120].decode(errors="replace").strip()
            strays += 1
            if strays > _MAX_STRAY_LINES:
                self._end("does not speak ACP")
        return None

    async def close(self) -> None:
        self._end()

    async def _read_line(self) -> bytes | None:
        # The SDK starts a task for each message. Letting it run first keeps a flood from piling up.
        await anyio.lowlevel.checkpoint()
        if self.offence:
            return None
        try:
            return await self._stdout.receive_until(b"\n", _MAX_LINE_BYTES)
        except anyio.DelimiterNotFound:
            self._end(f"wrote a line of more than {_MAX_LINE_BYTES} bytes")
        except (anyio.IncompleteRead, *_CLOSED):
            self._end()
        return None

    def _end(self, offence: str | None = None) -> None:
        self.offence = self.offence or offence
        self.ended.set()


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    return message if isinstance(message.get("error") or {}, dict) else None


def _with_usage_kept(message: dict[str, Any]) -> dict[str, Any]:
    """Programs still send a prompt's ``usage``, but from 1.2 on the SDK drops that field."""
    match message:
        case {"result": {"stopReason": _, "usage": dict(usage)} as result}:
            meta = result.get("_meta")
            result["_meta"] = (meta if isinstance(meta, dict) else {}) | {USAGE: usage}
    return message


def _is_wanted(message: dict[str, Any]) -> bool:
    """The SDK logs a notification that it doesn't know, text and all, so it gets only those that we use."""
    match message:
        case {"id": _} | {"method": "$/cancel_request" | "_auth/status_update"}:
            return True
        case {"method": "session/update", "params": {"update": {"sessionUpdate": kind}}}:
            return kind in _UPDATES
    return False
