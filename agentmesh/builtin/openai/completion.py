"""Assembles the answer of an OpenAI-compatible endpoint from the bytes of its response. No I/O."""

from __future__ import annotations

import json
from typing import Any

import attrs

from agentmesh.builtin.openai.failures import Reported, error_text
from agentmesh.builtin.openai.pieces import join
from agentmesh.connector import MAX_TEXT_BYTES, AgentError

# An event spends a few hundred bytes on each token.
MAX_RESPONSE_BYTES = 16 * MAX_TEXT_BYTES
MAX_TOOL_CALLS = 32


@attrs.define
class ToolCall:
    """A call of a tool that the model asks for."""

    id: str
    name: str = ""
    #: JSON, as the model wrote it.
    arguments: str = ""
    #: What else the provider put on the call, such as a signature.
    extras: dict[str, Any] = attrs.Factory(dict)

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, or None if they are not a JSON object."""
        try:
            value = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def as_sent(self) -> dict[str, Any]:
        # Servers parse the calls that they are sent, and refuse a request that repeats a broken one.
        arguments = self.arguments if self.parsed() else "{}"
        function = {**(self.extras.get("function") or {}), "name": self.name, "arguments": arguments}
        return {**self.extras, "id": self.id, "type": "function", "function": function}


@attrs.define
class Completion:
    """A model's answer, put together from server-sent events or from one JSON document."""

    streamed: bool
    #: With any thinking that the model wrote between tags.
    text: str = ""
    calls: list[ToolCall] = attrs.Factory(list)
    finish_reason: str | None = None
    #: The latest figures. Some servers send a running total with every event.
    usage: dict[str, Any] = attrs.Factory(dict)
    #: Whether the server has said that nothing follows.
    done: bool = False
    #: How many pieces of text, reasoning or tool calls have come. A keep-alive is none.
    pieces: int = 0
    _message: dict[str, Any] = attrs.Factory(dict)
    _by_index: dict[object, ToolCall] = attrs.Factory(dict)
    _buffer: bytearray = attrs.Factory(bytearray)
    _size: int = 0

    @property
    def thinks_apart(self) -> bool:
        """Whether the server gives the thinking in a field of its own."""
        return any(value for key, value in self._message.items() if key.startswith("reasoning"))

    def as_sent(self) -> dict[str, Any]:
        """The calling message for the next request. Providers check that their own fields come back."""
        calls = [call.as_sent() for call in self.calls]
        return {"content": "", **self._message, "role": "assistant", "tool_calls": calls}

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
        if field == b"error":
            raise Reported(data)
        if field != b"data" or not data.strip():
            return
        if data.strip() == b"[DONE]":
            self.done = True
        else:
            self._take(data, "delta")

    def _take(self, data: bytes, part: str) -> None:
        try:
            document = json.loads(data)
            self._take_usage(document, document.get("x_groq"), *(document.get("choices") or ()))
            if document.get("error") or document.get("object") == "error":
                raise Reported(data)
            # Events that only count tokens have no choices.
            if self.streamed and not document.get("choices"):
                return
            choice = document["choices"][0]
            self._take_message(choice.get(part) or {})
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise AgentError(
                f"The endpoint's answer is no chat completion. Check `base_url`. It said: {error_text(data)}"
            ) from None

    def _take_usage(self, *places: object) -> None:
        for place in reversed(places):
            if isinstance(place, dict) and isinstance(usage := place.get("usage"), dict):
                self.usage |= {key: value for key, value in usage.items() if value is not None}

    def _take_message(self, message: dict[str, Any]) -> None:
        self.pieces += any(value for key, value in message.items() if key != "role")
        content = message.get("content")
        self.text += _text_of(content) or message.get("refusal") or ""
        for piece in message.pop("tool_calls", None) or ():
            self._take_call(piece)
        if not self.streamed:
            self._message = message
            return
        # Mistral streams its thinking as parts, and then the answer as strings.
        if list in (type(content), type(so_far := self._message.get("content"))):
            self._message["content"], message["content"] = _as_parts(so_far), _as_parts(content)
        join(self._message, message)

    def _take_call(self, piece: dict[str, Any]) -> None:
        index = piece.pop("index", None) if self.streamed else len(self.calls)
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (piece.get("id") and piece["id"] != call.id):
            if len(self.calls) == MAX_TOOL_CALLS:
                raise AgentError(f"The model called more than {MAX_TOOL_CALLS} tools at once.")
            call = self._by_index[index] = ToolCall(piece.get("id") or f"call_{len(self.calls)}")
            self.calls.append(call)
        function = piece.get("function") or {}
        call.name = call.name or str(function.get("name") or "")
        arguments = function.pop("arguments", None) or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        join(call.extras, piece)


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


def _text_of(content: Any) -> str:
    parts = [content] if content and isinstance(content, dict) else _as_parts(content)
    return "".join(
        part if isinstance(part, str) else part.get("text") or part.get("refusal") or ""
        for part in parts
        if isinstance(part, str)
        or (part.get("type", "text") in ("text", "output_text", "refusal") and not part.get("thought"))
    )
