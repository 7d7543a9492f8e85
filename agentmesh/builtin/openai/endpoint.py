"""The HTTP side of an OpenAI-compatible endpoint."""

from __future__ import annotations

import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import anyio
import attrs
import httpx

from agentmesh.builtin.openai.completion import Completion
from agentmesh.builtin.openai.failures import KEY_CURE, Invalid, Reported, answered, failure
from agentmesh.connector import AgentError, Finding, Unavailable
from agentmesh.kit.http import NOT_SENT, cause, retry_after

_MAX_ERROR_BYTES = 64 * 1024
_CHECK_TIMEOUT = 30.0

Watcher = Callable[[Completion], Awaitable[None]]


@attrs.define
class Endpoint:
    """Makes single requests, and turns what goes wrong into the mesh's errors."""

    _http: httpx.AsyncClient
    _base_url: str
    #: The key or the variable that names the proxy, if there is one.
    _proxy_setting: str | None
    _takes_stream_options: bool = attrs.field(init=False, default=True)

    async def check(self, model: str) -> Finding:
        try:
            with anyio.fail_after(_CHECK_TIMEOUT):
                response = await self._http.get(self._url("models"))
        except (*NOT_SENT, httpx.HTTPError, TimeoutError) as error:
            suspects = f"`base_url` or {self._proxy_setting}" if self._proxy_setting else "`base_url`"
            cure = _tls_cure(error) or f"Start the server, or correct {suspects}."
            return Finding("error", self._unreachable(error), cure)
        if response.status_code in (401, 403):
            return Finding("error", answered(response.status_code, response.content), KEY_CURE)
        try:
            models = sorted(str(entry["id"]) for entry in response.json()["data"])
        except (ValueError, TypeError, LookupError):
            message = f"The endpoint lists no models (HTTP {response.status_code})."
            return Finding("warning", message, "Check `base_url`, which usually ends in /v1.")
        # Ollama lists "llama3" as "llama3:latest".
        if model in models or f"{model}:latest" in models:
            return Finding("ok", f"The endpoint serves {model}")
        cure = f"Set `model` to one of: {', '.join(models[:20])}" if models else "Install the model."
        return Finding("warning", f"The endpoint does not list {model}", cure)

    async def complete(self, body: Mapping[str, Any], on_piece: Watcher, on_end: Watcher) -> Completion:
        """``on_end`` gets whatever has come of a response, also of one that fails or is cancelled."""
        # TOML has no null, so false leaves the field out.
        plain = {key: value for key, value in body.items() if (key, value) != ("stream_options", False)}
        if not (body["stream"] and self._takes_stream_options) or "stream_options" in body:
            return await self._post(plain, on_piece, on_end)
        try:
            return await self._post(plain | {"stream_options": {"include_usage": True}}, on_piece, on_end)
        except Invalid as error:
            if not (error.names("stream_options") or error.names("include_usage")):
                raise
            completion = await self._post(plain, on_piece, on_end)
            self._takes_stream_options = False
            return completion

    async def _post(self, body: Mapping[str, Any], on_piece: Watcher, on_end: Watcher) -> Completion:
        try:
            async with self._http.stream("POST", self._url("chat/completions"), json=body) as response:
                if not response.is_success:
                    raise await _failure(response)
                completion = Completion("event-stream" in response.headers.get("content-type", ""))
                try:
                    await _read(response, completion, on_piece)
                finally:
                    await on_end(completion)
                return completion
        except Reported as error:
            raise error.meaning() from None
        except NOT_SENT as error:
            # Waiting doesn't heal a certificate or a wrong scheme.
            if cure := _tls_cure(error):
                raise AgentError(f"{self._unreachable(error)}. {cure}") from None
            raise Unavailable(self._unreachable(error)) from None
        except httpx.HTTPError as error:
            raise AgentError(f"The connection to the endpoint broke: {cause(error)}") from None

    def _url(self, name: str) -> str:
        base = urlsplit(self._base_url)
        return base._replace(path=f"{base.path.rstrip('/')}/{name}").geturl()

    def _unreachable(self, error: Exception) -> str:
        way = f" through {self._proxy_setting}" if self._proxy_setting else ""
        return f"Can't reach the endpoint at {urlsplit(self._base_url).netloc}{way}: {cause(error)}"


async def _read(response: httpx.Response, completion: Completion, on_piece: Watcher) -> None:
    async for data in response.aiter_bytes():
        pieces = completion.pieces
        completion.feed(data)
        if completion.done:
            break
        if completion.pieces > pieces:
            await on_piece(completion)
    completion.end()


async def _failure(response: httpx.Response) -> Exception:
    body = b""
    async for data in response.aiter_bytes():
        if len(body := body + data) > _MAX_ERROR_BYTES:
            break
    return failure(response.status_code, body, retry_after(response.headers))


def _tls_cure(error: BaseException | None) -> str | None:
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return "Set `tls_ca` to the authority that signed its certificate, and check the host in `base_url`."
    if error is None or isinstance(error, ssl.SSLEOFError):
        return None
    return "Check whether `base_url` should begin with http://."
