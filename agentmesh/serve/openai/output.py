"""Answers and errors in OpenAI's shapes: whole, or as a stream of events."""

from __future__ import annotations

import json
import secrets
import time
from typing import Any

import anyio
from starlette.responses import Response
from starlette.types import Send

from agentmesh.errors import AgentError, BusError, MeshError, Reason
from agentmesh.redaction import redact
from agentmesh.result import Result
from agentmesh.serve.openai.request import ChatRequest

_KEEP_ALIVE = 10.0
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 408: "request_timeout", 413: Reason.TOO_LARGE.value}
_STATUSES: dict[str, int] = {
    Reason.UNKNOWN_AGENT: 404,
    Reason.NOT_ALLOWED: 403,
    Reason.CANCELLED: 409,
    Reason.TOO_LARGE: 413,
    Reason.RATE_LIMITED: 429,
    Reason.BACKLOG_FULL: 429,
    Reason.BUSY: 503,
    Reason.STORAGE_FULL: 507,
}


def error_response(status: int, message: str, code: str | None = None) -> Response:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {"message": redact(message), "type": kind, "param": None, "code": code or _CODES.get(status)}
    # By themselves OpenAI's SDKs retry 409 and every 5xx, which would do an agent's work again.
    headers = {} if status in (408, 429, 503) else {"x-should-retry": "false"}
    return Response(json.dumps({"error": error}), status, headers, "application/json")


def response_for(error: MeshError) -> Response:
    if isinstance(error, AgentError):
        return error_response(502, str(error), error.reason)
    if error.reason in _STATUSES:
        code = "model_not_found" if error.reason == Reason.UNKNOWN_AGENT else error.reason
        return error_response(_STATUSES[error.reason], str(error), code)
    return error_response(503 if isinstance(error, BusError) else 400, str(error))


class Output:
    """One request's answer. If that is not streamed, nothing is sent before its end."""

    def __init__(self, request: ChatRequest, send: Send) -> None:
        self._request = request
        self._send = send
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._parts: list[str] = []
        self._is_open = False

    @property
    def text(self) -> str:
        return "".join(self._parts)

    async def accept(self) -> None:
        """From here on, a stream can't have an error's status."""
        if self._request.streams and not self._is_open:
            headers = [
                (b"content-type", b"text/event-stream"),
                (b"cache-control", b"no-cache"),
                (b"x-accel-buffering", b"no"),
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            self._is_open = True
            await self._chunk({"role": "assistant", "content": ""})

    async def write(self, text: str) -> None:
        if text:
            self._parts.append(text)
            await self.accept()
            await self._chunk({"content": text})

    async def keep_alive(self) -> None:
        """With empty chunks, since a relay such as Open WebUI may drop comments."""
        while True:
            await anyio.sleep(_KEEP_ALIVE)
            await self._chunk({})

    async def finish(self, result: Result | None) -> None:
        """``result`` is that of a chain which has ended in this answer."""
        more, usage = {}, _usage(result)
        if result:
            more["agentmesh"] = {"chain": result.chain, "status": result.status, "reason": result.reason}
        if not self._request.streams:
            message = {"role": "assistant", "content": self.text, "refusal": None}
            choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
            body = self._object("chat.completion", [choice], usage=usage, **more)
            await self._respond(Response(body, media_type="application/json"))
            return
        await self.accept()
        await self._chunk({}, "stop", **more)
        if usage and self._request.wants_usage:
            await self._event(self._object("chat.completion.chunk", [], usage=usage))
        await self._event("[DONE]", is_last=True)

    async def fail(self, error: MeshError) -> None:
        response = response_for(error)
        if self._is_open:
            await self._event(bytes(response.body).decode(), is_last=True)
        else:
            await self._respond(response)

    async def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> None:
        if self._is_open:
            choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
            await self._event(self._object("chat.completion.chunk", [choice], **more))

    def _object(self, kind: str, choices: list[Any], **more: Any) -> str:
        return json.dumps(
            {**self._head, "object": kind, "model": self._request.model, "choices": choices, **more}
        )

    async def _event(self, data: str, *, is_last: bool = False) -> None:
        body = f"data: {data}\n\n".encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def _respond(self, response: Response) -> None:
        start = {
            "type": "http.response.start",
            "status": response.status_code,
            "headers": response.raw_headers,
        }
        await self._send(start)
        await self._send({"type": "http.response.body", "body": response.body})


def _usage(result: Result | None) -> dict[str, Any] | None:
    """None where no agent has reported any, since a 0 would be a false figure."""
    if result is None or (used := result.usage).input_tokens is None or used.output_tokens is None:
        return None
    usage: dict[str, Any] = {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
    }
    if used.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": used.cached_tokens}
    return usage
