"""Calls to the Bot API. Every URL holds the token, so no httpx error or log line leaves here as it is."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx
from anyio.streams.file import FileReadStream

from agentmesh.connector import MAX_FILE_BYTES, Attachment, ConnectorError, Unavailable, redact
from agentmesh.kit.bots.calls import TooMany
from agentmesh.kit.delivery import Unanswered
from agentmesh.kit.downloads import LeftOut, read_at_most
from agentmesh.kit.http import open_client, reaching

Json = dict[str, Any]

TELEGRAMS_SERVER = "https://api.telegram.org"
_MAX_DOWNLOAD_BYTES = 20 * 1024 * 1024
_CONNECT_SECONDS = 10
_TRANSFER_SECONDS = 120


class Refusal(ConnectorError):
    """An answer in which Telegram says no."""

    def __init__(self, method: str, code: int, answer: Json) -> None:
        self.code = code
        self.description = redact(str(answer.get("description", "")))
        self.migrate_to: int | None = (answer.get("parameters") or {}).get("migrate_to_chat_id")
        cure = " The token is wrong or revoked: copy it from @BotFather into `token`." if code == 401 else ""
        super().__init__(f"Telegram refused {method} ({code} {self.description}).{cure}")

    def says(self, *phrases: str) -> bool:
        return any(phrase in self.description.lower() for phrase in phrases)


class Api:
    """The Bot API, as one token sees it."""

    def __init__(self, client: httpx.AsyncClient, base_url: str, token: str) -> None:
        self._client = client
        self._base_url = base_url
        self._token = token
        #: A self-hosted server may lift Telegram's limit.
        self.max_download = _MAX_DOWNLOAD_BYTES if base_url == TELEGRAMS_SERVER else MAX_FILE_BYTES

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
        with reaching(self._away):
            response = await self._client.post(
                f"{self._base_url}/bot{self._token}/{method}",
                timeout=httpx.Timeout(patience, connect=_CONNECT_SECONDS),
                **body,
            )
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
        if (code := answer.get("error_code", status)) == 429:
            raise TooMany("Telegram", (answer.get("parameters") or {}).get("retry_after"))
        if not answer["ok"]:
            raise Refusal(method, code, answer)
        return answer.get("result")

    async def download(self, file_id: str) -> bytes:
        try:
            # A self-hosted server answers only once it has the whole file.
            found = await self.call("getFile", {"file_id": file_id}, patience=_TRANSFER_SECONDS)
        except Refusal as refusal:
            if refusal.says("too big"):
                raise LeftOut("Telegram lets a bot fetch at most 20 MB") from None
            raise
        if (path := found.get("file_path", "")).startswith("/"):
            return await self._read_local(anyio.Path(path))
        url = f"{self._base_url}/file/bot{self._token}/{path}"
        with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
            async with self._client.stream("GET", url, timeout=30) as response:
                if response.status_code >= 500:
                    raise Unavailable(self._away(f"HTTP {response.status_code}"))
                if response.status_code != 200:
                    raise Refusal("a download", response.status_code, {"description": "no such file"})
                return await read_at_most(response.aiter_bytes(), self.max_download)

    async def _read_local(self, path: anyio.Path) -> bytes:
        """A self-hosted server in local mode serves no files: it names them on its own disk."""
        try:
            path = await path.resolve(strict=True)
            # It keeps them in a folder named after the token. It must not get to pick just any file here.
            secret = self._token.partition(":")[2]
            if any(secret in folder for folder in path.parts[:-1]) and await path.is_file():
                async with await FileReadStream.from_path(path) as blocks:
                    return await read_at_most(blocks, self.max_download)
            cause = "it is not one of this bot's files"
        except OSError as error:
            cause = str(error.strerror)
        raise LeftOut(
            f"the Bot API server keeps it on its own disk, where the mesh can't read it ({cause}). "
            "The mesh needs that server's --dir at the same path"
        )

    def _away(self, cause: str) -> str:
        return redact(
            f"Telegram does not answer at {self._base_url} ({cause}). "
            "Check the network, `base_url` and `proxy`."
        )


@asynccontextmanager
async def open_api(base_url: str, token: str, proxy: str | None) -> AsyncIterator[Api]:
    async with open_client(base_url, proxy=proxy) as client:
        yield Api(client, base_url, token)
