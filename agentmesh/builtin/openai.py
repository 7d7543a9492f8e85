"""The ``openai`` agent: a model behind any OpenAI-compatible endpoint."""

from __future__ import annotations

import base64
import json
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

import anyio
import attrs
import httpx

from agentmesh import values
from agentmesh.builtin.completion import Completion, ToolCall, error_text
from agentmesh.connector import (
    AgentConnector,
    AgentError,
    AgentTraits,
    Context,
    Finding,
    Turn,
    Unavailable,
    register_secret,
)
from agentmesh.kit.http import cause, open_client
from agentmesh.kit.patience import Patience, TryLater, retry_after

# Below the store's limit for one value.
_LARGEST_HISTORY = 400_000
_MAX_ERROR_BYTES = 64 * 1024
_CONNECT_TIMEOUT = 15.0
_CHECK_TIMEOUT = 30.0
_TRY_LATER = (429, 503, 529)
_OUT_OF_CREDIT = re.compile(rb"quota|billing|credit|balance", re.IGNORECASE)
# Some providers call a rate a quota too, or point to their billing page for a higher one.
_PASSING = re.compile(rb"retry (in|after)|try again|per.?min|rate limit", re.IGNORECASE)
_CURES = {
    401: "Check `api_key`.",
    403: "Check `api_key`.",
    404: "Check `model`, and `base_url`, which usually ends in /v1.",
}


def _a_url(instance: object, field: object, value: str) -> None:
    try:
        url = httpx.URL(value)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or (url.port or 0) > 65535:
        raise ValueError('expected a URL with no password in it, such as "http://127.0.0.1:11434/v1"')


def _a_key(value: str | None) -> str | None:
    key = (value or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("expected a key of printable ASCII characters, on one line")
    register_secret(key)
    return key or None


def _own_parameters(instance: object, field: object, value: Mapping[str, Any]) -> None:
    if taken := sorted({"messages", "model", "stream", "tools"}.intersection(value)):
        raise ValueError(f"expected no {taken[0]!r} here, since the connector sets it")


@attrs.define(kw_only=True, eq=False)
class OpenAI(AgentConnector):
    """An agent that calls ``/chat/completions``, and keeps each session's history on the bus."""

    traits: ClassVar[AgentTraits] = AgentTraits(sessions="shared", attachments="images", streaming=True)

    base_url: str = attrs.field(validator=_a_url)
    model: str
    api_key: str | None = attrs.field(default=None, converter=_a_key, repr=False)
    system: str = ""
    stream: bool = True
    tools: bool = True
    max_tool_rounds: int = attrs.field(default=8, validator=attrs.validators.ge(1))
    #: In exchanges: a message and its answer.
    max_history: int = attrs.field(default=20, validator=attrs.validators.ge(0))
    max_history_size: int = attrs.field(
        default=100_000,
        converter=values.byte_size,
        validator=[attrs.validators.ge(1000), attrs.validators.le(_LARGEST_HISTORY)],
    )
    #: The most seconds that one turn waits, in all, for an endpoint that says "try later".
    max_wait: float = attrs.field(default=15 * 60.0, converter=values.seconds)
    #: More fields for each request, such as ``temperature``.
    parameters: dict[str, Any] = attrs.field(factory=dict, validator=_own_parameters)

    _http: httpx.AsyncClient = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._client() as self._http:
            yield

    async def check(self, context: Context) -> list[Finding]:
        try:
            with anyio.fail_after(_CHECK_TIMEOUT):
                async with self._client() as http:
                    response = await http.get(self._url("models"))
        except (httpx.HTTPError, TimeoutError) as error:
            return [Finding("error", self._unreachable(error), "Start the server, or correct `base_url`.")]
        if response.status_code in (401, 403):
            return [Finding("error", _answered(response.status_code, response.content), _CURES[401])]
        try:
            models = sorted(str(entry["id"]) for entry in response.json()["data"])
        except (ValueError, TypeError, LookupError):
            message = f"The endpoint lists no models (HTTP {response.status_code})."
            return [Finding("warning", message, "Check `base_url`, which usually ends in /v1.")]
        # Ollama lists "llama3" as "llama3:latest".
        if self.model in models or f"{self.model}:latest" in models:
            return [Finding("ok", f"The endpoint serves {self.model}")]
        cure = f"Set `model` to one of: {', '.join(models[:20])}" if models else "Install the model."
        return [Finding("warning", f"The endpoint does not list {self.model}", cure)]

    async def take_turn(self, turn: Turn) -> str:
        # A turn that was cut off after it had saved its exchange runs again without it.
        history = [entry for entry in await turn.memory.get("history") or [] if entry["turn"] != turn.id]
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.system}] if self.system else []
        for entry in self._bounded(history):
            messages += [{"role": role, "content": entry[role]} for role in ("user", "assistant")]
        messages.append({"role": "user", "content": _content(turn)})
        answer = await self._converse(turn, messages)
        if self.max_history:
            longest = self.max_history_size // 3
            # Some endpoints refuse an empty message.
            said = _clipped(answer.strip() or "NO_REPLY", longest)
            history.append({"turn": turn.id, "user": _clipped(turn.prompt, longest), "assistant": said})
            await turn.memory.put("history", self._bounded(history))
        return answer

    async def _converse(self, turn: Turn, messages: list[dict[str, Any]]) -> str:
        body = {**self.parameters, "model": self.model, "messages": messages, "stream": self.stream}
        if self.tools and turn.tools.specs:
            body["tools"] = [{"type": "function", "function": attrs.asdict(s)} for s in turn.tools.specs]
        patience, complete = await Patience.of(turn, self.max_wait), partial(self._complete, turn, body)
        completion = await patience.request(complete)
        for rounds_left in reversed(range(self.max_tool_rounds if "tools" in body else 0)):
            if not completion.calls:
                break
            messages.append(_calling(completion))
            for call in completion.calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": await _run(turn, call)})
            if not rounds_left:
                body["tool_choice"] = "none"
            try:
                completion = await patience.request(complete)
            except Unavailable as error:
                # Tools have run, so the turn can't wait and begin again.
                raise AgentError(str(error)) from None
        if completion.calls and "tools" in body:
            raise AgentError(f"The model kept calling tools (max_tool_rounds = {self.max_tool_rounds}).")
        if not completion.text.strip() and completion.finish_reason not in (None, "stop"):
            raise AgentError(f"The model ended with no answer (finish_reason: {completion.finish_reason}).")
        return completion.text

    async def _complete(self, turn: Turn, body: Mapping[str, Any]) -> Completion:
        try:
            async with self._http.stream("POST", self._url("chat/completions"), json=body) as response:
                if not response.is_success:
                    raise await _failure(response)
                completion = Completion("event-stream" in response.headers.get("content-type", ""))
                async for data in response.aiter_bytes():
                    shown, pieces = len(completion.text), completion.pieces
                    completion.feed(data)
                    if completion.done:
                        break
                    if completion.pieces > pieces:
                        await turn.progress(completion.text if len(completion.text) > shown else "")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            # Waiting doesn't heal a certificate or a wrong scheme.
            raise (AgentError if _is_tls(error) else Unavailable)(self._unreachable(error)) from None
        except httpx.HTTPError as error:
            raise AgentError(f"The connection to the endpoint broke: {cause(error)}") from None
        completion.end()
        return completion

    def _bounded(self, history: list[dict[str, str]]) -> list[dict[str, str]]:
        kept = history[max(0, len(history) - self.max_history) :]
        size = sum(map(_size, kept))
        while size > self.max_history_size:
            size -= _size(kept.pop(0))
        return kept

    def _client(self) -> AbstractAsyncContextManager[httpx.AsyncClient]:
        return open_client(
            self.base_url,
            headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
            # The mesh times the turn and counts how many run at once.
            timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
            # Servers close idle connections after 5 seconds, and a request that crosses that is lost.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )

    def _url(self, name: str) -> str:
        base = urlsplit(self.base_url)
        return base._replace(path=f"{base.path.rstrip('/')}/{name}").geturl()

    def _unreachable(self, error: Exception) -> str:
        return f"Can't reach the endpoint at {urlsplit(self.base_url).netloc}: {cause(error)}"


def _content(turn: Turn) -> str | list[dict[str, Any]]:
    urls = [
        f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}" for file in turn.attachments
    ]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": turn.prompt}, *images] if images else turn.prompt


def _calling(completion: Completion) -> dict[str, Any]:
    calls = []
    for call in completion.calls:
        # Servers parse the calls that they are sent, and refuse a request that repeats a broken one.
        function = {"name": call.name, "arguments": json.dumps(call.parsed() or {}, ensure_ascii=False)}
        calls.append({"id": call.id, "type": "function", "function": function})
    return {"role": "assistant", "content": completion.text, "tool_calls": calls}


async def _run(turn: Turn, call: ToolCall) -> str:
    if (arguments := call.parsed()) is None:
        return "The arguments must be one JSON object. Try again."
    await turn.progress(call.name, kind="tool")
    return await turn.tools.call(call.name, arguments)


async def _failure(response: httpx.Response) -> Exception:
    body = b""
    async for data in response.aiter_bytes():
        if len(body := body + data) > _MAX_ERROR_BYTES:
            break
    status = response.status_code
    text, cure = _answered(status, body), _CURES.get(status, "")
    if status in _TRY_LATER:
        delay = retry_after(response.headers)
        if not (status == 429 and _is_out_of_credit(body, delay)):
            return TryLater(text, delay)
        cure = "Waiting won't help: check the account's plan and credit."
    elif status == 400 and "tool" in text.lower():
        cure = "For a model without tools, set `tools = false`."
    elif response.is_redirect:
        cure = "Set `base_url` to the address that it redirects to."
    return (Unavailable if status == 502 else AgentError)(f"{text} {cure}".strip())


def _is_out_of_credit(body: bytes, delay: float | None) -> bool:
    if b"insufficient_quota" in body:
        return True
    return delay is None and bool(_OUT_OF_CREDIT.search(body)) and not _PASSING.search(body)


def _answered(status: int, body: bytes) -> str:
    return f"The endpoint answered {status}: {error_text(body).rstrip('.') or 'no details'}."


def _is_tls(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error is not None and not isinstance(error, ssl.SSLEOFError)


def _size(value: object) -> int:
    return len(json.dumps(value))


def _clipped(text: str, longest: int) -> str:
    """Cuts the middle out, so that one long message doesn't push all others from the history."""
    while (size := _size(text)) > longest:
        half = len(text) * longest * 9 // (size * 20)
        text = f"{text[:half]}\n[…]\n{text[-half:]}"
    return text
