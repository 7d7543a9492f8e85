"""Reads the body of a request to ``/v1/chat/completions``."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Literal

import attrs
import msgspec

from agentmesh.envelope import Attachment, digest
from agentmesh.errors import UsageError
from agentmesh.serve.inline_files import from_base64


class _Source(msgspec.Struct):
    """Where an image, a file or a sound is."""

    url: str = ""
    filename: str | None = None
    file_data: str | None = None
    data: str = ""
    format: str = "wav"


class _Part(msgspec.Struct):
    """One part of a message's content."""

    type: Literal["text", "refusal", "image_url", "file", "input_audio"]
    text: str = ""
    image_url: _Source | str | None = None
    file: _Source | None = None
    input_audio: _Source | None = None


class _Message(msgspec.Struct):
    """One of ``messages``."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None


class _StreamOptions(msgspec.Struct):
    """``stream_options``"""

    include_usage: bool | None = None


class _Body(msgspec.Struct):
    """The fields that mean something to an agent. Those for a model, such as ``temperature``, don't."""

    model: str
    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    user: str | None = None


@attrs.frozen
class Line:
    """One message of the conversation."""

    role: str
    text: str
    files: tuple[Attachment, ...] = ()

    def key_after(self, earlier: str) -> str:
        """Stands for the conversation up to here. Clients trim and reflow what they send back."""
        files = (hashlib.sha256(file.data).hexdigest() for file in self.files)
        return digest(earlier, self.role, "".join(self.text.split()), *files)


@attrs.frozen(kw_only=True)
class ChatRequest:
    """A conversation whose last line is the user's."""

    model: str
    #: From the system messages. They are no lines, since clients put the time of day in them.
    instructions: str
    lines: tuple[Line, ...]
    #: ``keys[n]`` stands for the first n lines.
    keys: tuple[str, ...]
    streams: bool
    wants_usage: bool

    @property
    def unanswered(self) -> int:
        """Where the user's lines at the end begin."""
        return next((n for n in range(len(self.lines), 0, -1) if self.lines[n - 1].role != "user"), 0)

    @property
    def is_side_request(self) -> bool:
        """Whether Open WebUI asks this for itself: for a title, tags, follow-ups or search terms."""
        text = self.lines[-1].text
        return text.startswith("### Task:") and "<chat_history>" in text and "<context>" not in text


def read(data: bytes, *scope: str | None) -> ChatRequest:
    """Conversations of different scopes have no key in common. Raises ``UsageError``."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not valid JSON: {error}") from None
    try:
        body = msgspec.convert(fields, _Body)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"The body is no chat request: {error!s:.400}") from None
    if body.n not in (None, 1):
        raise UsageError("An agent gives one answer, so `n` must be 1.")
    if body.tool_choice not in (None, "auto", "none"):
        raise UsageError("An agent uses its own tools, so `tool_choice` can't demand one of the client's.")
    instructions, lines = [], []
    for message in body.messages:
        line = _line(message)
        if line.role in ("system", "developer"):
            instructions.append(line.text)
        elif line.text or line.files:
            lines.append(line)
        elif message is body.messages[-1] and line.role == "user":
            raise UsageError("The last message is empty.")
    if not lines or lines[-1].role != "user":
        raise UsageError("The last of `messages` must be the user's.")
    if body.response_format and body.response_format.get("type") != "text":
        instructions.append(f"Answer with JSON alone, in this format: {json.dumps(body.response_format)}")
    keys = [digest(*scope, body.model, body.user)]
    for line in lines:
        keys.append(line.key_after(keys[-1]))
    return ChatRequest(
        model=body.model,
        instructions="\n\n".join(instructions).strip(),
        lines=tuple(lines),
        keys=tuple(keys),
        streams=bool(body.stream),
        wants_usage=bool(body.stream_options and body.stream_options.include_usage),
    )


def _line(message: _Message) -> Line:
    if not isinstance(message.content, list):
        return Line(message.role, (message.content or "").strip())
    texts, files = [], []
    for part in message.content:
        if part.type in ("text", "refusal"):
            texts.append(part.text)
        elif part.image_url:
            url = part.image_url if isinstance(part.image_url, str) else part.image_url.url
            if url.startswith("data:"):
                files.append(_file("image", url))
            else:
                # Fetching it would let a caller reach whatever this machine can.
                texts.append(f"[image]({url})")
        elif part.file and part.file.file_data is not None:
            files.append(_file(part.file.filename or "file", part.file.file_data))
        elif part.input_audio:
            files.append(_file(f"audio.{part.input_audio.format}", part.input_audio.data))
        else:
            raise UsageError(
                f"A part of the type {part.type} must hold its data. There are no uploads by id."
            )
    return Line(message.role, "\n\n".join(texts).strip(), tuple(files))


def _file(name: str, encoded: str) -> Attachment:
    """From base64, bare or in a data URL."""
    header, _, content = encoded.partition(",") if encoded.startswith("data:") else ("", "", encoded)
    return from_base64(name, content, header.removeprefix("data:").partition(";")[0])
