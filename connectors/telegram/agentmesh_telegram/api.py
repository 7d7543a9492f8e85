"""Calls to the Bot API. Every URL holds the token, so no httpx error or log line leaves here as it is."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

import anyio
import httpx

from agentmesh import values
from agentmesh.connector import Attachment, ConnectorError, Unavailable, redact

Json = dict[str, Any]

MAX_DOWNLOAD_BYTES = 20 * 1024 * 1024
_CONNECT_SECONDS = 10
_TRANSFER_SECONDS = 120
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
# Loading them takes a while, so all bots share one set.
_certificates = cache(httpx.create_ssl_context)


class Refusal(ConnectorError):
    """Telegram said no."""

    def __init__(self, method: str, code: int, answer: Json) -> None:
        self.code = code
        self.description = redact(str(answer.get("description", "")))
        parameters = answer.get("parameters") or {}
        self.retry_after = float(parameters.get("retry_after", 5))
        self.migrate_to: int | None = parameters.get("migrate_to_chat_id")
        cure = " The token is wrong or revoked: copy it from @BotFather into `token`." if code == 401 else ""
        super().__init__(f"Telegram refused {method} ({code} {self.description}).{cure}")

    def says(self, *phrases: str) -> bool:
        return any(phrase in self.description.lower() for phrase in phrases)


class Unanswered(Unavailable):
    """The request left and no answer came, so Telegram may have carried it out."""


class Api:
    def __init__(self, client: httpx.AsyncClient, base_url: str, token: str) -> None:
        self._client = client
        self._base_url = base_url
        self._token = token

    async def call(
        self,
        method: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        files: Mapping[str, Attachment] | None = None,
        patience: float = 30,
    ) -> Any:
        """The method's result. Parameters that are None are left out."""
        given = {key: value for key, value in (parameters or {}).items() if value is not None}
        body: Json = {"content": json.dumps(given), "headers": {"content-type": "application/json"}}
        if files:
            patience = _TRANSFER_SECONDS
            body = {
                "data": {key: v if isinstance(v, str) else json.dumps(v) for key, v in given.items()},
                "files": {key: (file.name, file.data) for key, file in files.items()},
            }
        try:
            response = await self._client.post(
                f"{self._base_url}/bot{self._token}/{method}",
                timeout=httpx.Timeout(patience, connect=_CONNECT_SECONDS),
                **body,
            )
        except _NOT_SENT as error:
            raise Unavailable(self._away(_cause(error))) from None
        except httpx.HTTPError as error:
            raise Unanswered(self._away(_cause(error))) from None
        return self._result(method, response)

    def _result(self, method: str, response: httpx.Response) -> Any:
        status, answer = response.status_code, None
        with suppress(ValueError):
            answer = response.json()
        if status == 504:
            raise Unanswered(self._away("HTTP 504"))
        if status == 413:
            raise Refusal(method, status, {"description": "the file is too large"})
        if status >= 500 or not isinstance(answer, dict) or "ok" not in answer:
            raise Unavailable(self._away(f"HTTP {status}, not an answer of the Bot API"))
        if not answer["ok"]:
            raise Refusal(method, answer.get("error_code", status), answer)
        return answer.get("result")

    async def download(self, file_id: str) -> bytes:
        path = (await self.call("getFile", {"file_id": file_id})).get("file_path", "")
        url = f"{self._base_url}/file/bot{self._token}/{path}"
        data = bytearray()
        try:
            with anyio.fail_after(_TRANSFER_SECONDS):
                async with self._client.stream("GET", url, timeout=30) as response:
                    if response.status_code >= 500:
                        raise Unavailable(self._away(f"HTTP {response.status_code}"))
                    if response.status_code != 200:
                        raise Refusal("a download", response.status_code, {"description": "no such file"})
                    async for block in response.aiter_bytes():
                        data += block
                        if len(data) > MAX_DOWNLOAD_BYTES:
                            raise Refusal("a download", 400, {"description": "file is too big"})
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise Unavailable(self._away(_cause(error))) from None
        return bytes(data)

    def _away(self, cause: str) -> str:
        return redact(
            f"Telegram does not answer at {self._base_url} ({cause}). "
            "Check the network, `base_url` and `proxy`."
        )


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


@asynccontextmanager
async def open_api(base_url: str, token: str, proxy: str | None) -> AsyncIterator[Api]:
    # httpx logs the URL of every request.
    logging.getLogger("httpx").addFilter(_hide_secrets)
    # A proxy from the environment can't reach this machine's loopback, and has no need to see the token.
    client = httpx.AsyncClient(
        proxy=proxy, trust_env=not values.is_loopback(base_url), verify=_certificates()
    )
    try:
        yield Api(client, base_url, token)
    finally:
        with anyio.CancelScope(shield=True):
            await client.aclose()
