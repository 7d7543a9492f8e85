"""Assembles the answer of an OpenAI-compatible endpoint from the bytes of its response. No I/O."""

from __future__ import annotations

import json
from typing import Any

import attrs

from agentmesh.connector import MAX_TEXT_BYTES, AgentError, redact

# An event spends a few hundred bytes on each token.
MAX_RESPONSE_BYTES = 16 * MAX_TEXT_BYTES
MAX_TOOL_CALLS = 32


def error_text(body: bytes) -> str:
    """The gist of an error's body, in any of the shapes that servers give it."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        value = body.decode(errors="replace")
    for key in ("error", "message", "detail"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return " ".join(redact(str(value)).split())[:300]


@attrs.define
class ToolCall:
    """A call of a tool that the model asks for."""

    id: str
    name: str = ""
    #: JSON, as the model wrote it.
    arguments: str = ""

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or None if they are not a JSON object."""
        try:
            value = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


@attrs.define
class Completion:
    """A model's answer, put together from server-sent events or from one JSON document."""

    streamed: bool
    text: str = ""
    calls: list[ToolCall] = attrs.Factory(list)
    finish_reason: str | None = None
    #: Whether the server has said that nothing follows.
    done: bool = False
    #: How many pieces of text, reasoning or tool calls have come. A keep-alive is none.
    pieces: int = 0
    _by_index: dict[object, ToolCall] = attrs.Factory(dict)
    _buffer: bytearray = attrs.Factory(bytearray)
    _size: int = 0

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MAX_RESPONSE_BYTES or len(self.text) > MAX_TEXT_BYTES:
            raise AgentError("The model's answer is too long. Set max_tokens in `parameters`.")
        self._buffer += data
        if self.streamed and b"\n" in data:
            # Split as bytes: text would also be split at U+2028, which JSON strings may hold.
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._take_line(bytes(line))

    def end(self) -> None:
        if not self.streamed:
            self._take(bytes(self._buffer), "message")
            return
        self._take_line(bytes(self._buffer))
        if not (self.done or self.finish_reason):
            raise AgentError("The endpoint hung up in the middle of the model's answer.")

    def _take_line(self, line: bytes) -> None:
        field, _, data = line.partition(b":")
        if field != b"data" or not data.strip():
            return
        if data.strip() == b"[DONE]":
            self.done = True
        else:
            self._take(data, "delta")

    def _take(self, data: bytes, part: str) -> None:
        try:
            document = json.loads(data)
            if document.get("error"):
                raise AgentError(f"The model failed: {error_text(data)}")
            # Events that only count tokens have no choices.
            if self.streamed and not document.get("choices"):
                return
            choice = document["choices"][0]
            message = choice.get(part) or {}
            self.pieces += any(value for key, value in message.items() if key != "role")
            self.text += message.get("content") or message.get("refusal") or ""
            for piece in message.get("tool_calls") or ():
                self._take_call(piece)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise AgentError(
                f"The endpoint's answer is no chat completion. Check `base_url`. It said: {error_text(data)}"
            ) from None

    def _take_call(self, piece: dict[str, Any]) -> None:
        call = self._by_index.get(piece.get("index")) if self.streamed else None
        # Some servers give every call the same index, or none.
        if call is None or (piece.get("id") and piece["id"] != call.id):
            if len(self.calls) == MAX_TOOL_CALLS:
                raise AgentError(f"The model called more than {MAX_TOOL_CALLS} tools at once.")
            call = self._by_index[piece.get("index")] = ToolCall(piece.get("id") or f"call_{len(self.calls)}")
            self.calls.append(call)
        function = piece.get("function") or {}
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
