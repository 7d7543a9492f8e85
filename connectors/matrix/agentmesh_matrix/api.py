"""Calls to a homeserver's client API. The token travels only in a header."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote

import anyio
import httpx

from agentmesh.connector import MAX_FILE_BYTES, Attachment, ConnectorError, Unavailable, redact
from agentmesh.kit.bots.calls import TooMany
from agentmesh.kit.downloads import LeftOut, TooLarge, read_at_most
from agentmesh.kit.http import open_client, reaching, retry_after

Json = dict[str, Any]

TOKEN_CURE = "Log the bot's account in again, and put the new access token into `token`."
URL_CURE = "Check the network, `proxy`, and that `base_url` is the homeserver, not a web client."

_MEDIA = re.compile(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", re.ASCII)
_TRANSFER_SECONDS = 120


class Refusal(ConnectorError):
    """An answer in which the homeserver says no to one request."""

    def __init__(self, status: int, answer: Json) -> None:
        self.status = status
        reason = " ".join(f"{status} {answer['errcode']} {answer.get('error', '')}".split())[:300]
        super().__init__(redact(f"The homeserver refused a request ({reason})."))


class SignedOut(ConnectorError):
    """The homeserver does not know the token."""


def path(*segments: str) -> str:
    """Ids are opaque, and may hold any character."""
    return "/_matrix/client/v3/" + "/".join(quote(segment, safe="") for segment in segments)


class Api:
    """A homeserver, as one token sees it."""

    def __init__(self, client: httpx.AsyncClient, base_url: str) -> None:
        self._client = client
        self._base_url = base_url

    async def call(self, method: str, where: str, *, patience: float = 30, **request: Any) -> Json:
        with reaching(self._away):
            timeout = httpx.Timeout(patience, connect=10)
            response = await self._client.request(method, self._base_url + where, timeout=timeout, **request)
        return self._answer(response)

    async def get(self, *segments: str, **query: str | int) -> Json:
        return await self.call("GET", path(*segments), params=query)

    async def upload(self, file: Attachment) -> str:
        """Returns its ``mxc://`` address, or raises ``TooLarge``."""
        # Synapse hangs up on a body that is too large, which would look like an outage.
        limit = (await self.call("GET", "/_matrix/client/v1/media/config")).get("m.upload.size")
        if limit is not None and len(file.data) > limit:
            raise TooLarge(f"The homeserver takes at most {limit / 2**20:.3g} MB.")
        is_header = re.fullmatch(r"[\w.+-]+/[\w.+-]+", file.media_type, re.ASCII)
        answer = await self.call(
            "POST",
            "/_matrix/media/v3/upload",
            patience=_TRANSFER_SECONDS,
            params={"filename": file.name},
            headers={"content-type": file.media_type if is_header else "application/octet-stream"},
            content=file.data,
        )
        return str(answer["content_uri"])

    async def download(self, address: str) -> bytes:
        """Always through our own homeserver, whichever one has the file."""
        if not (media := _MEDIA.fullmatch(address)):
            raise LeftOut("its address is not one of Matrix")
        url = f"{self._base_url}/_matrix/client/v1/media/download/{quote(media[1], safe='')}/{media[2]}"
        with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
            # It may send us on to its file store. httpx gives another host no token.
            async with self._client.stream("GET", url, timeout=30, follow_redirects=True) as response:
                if response.status_code == 404:
                    raise LeftOut("the homeserver does not have it")
                if response.status_code != 200:
                    raise Unavailable(self._away(f"HTTP {response.status_code}"))
                return await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)

    def _answer(self, response: httpx.Response) -> Json:
        status, answer = response.status_code, None
        with suppress(ValueError):
            answer = response.json()
        if status == 429:
            asked = answer.get("retry_after_ms") if isinstance(answer, dict) else None
            raise TooMany("Matrix", asked / 1000 if isinstance(asked, int) else retry_after(response.headers))
        if status == 413:
            raise TooLarge("The homeserver, or a proxy before it, finds it too large.")
        if status >= 500 or not isinstance(answer, dict) or (status != 200 and "errcode" not in answer):
            raise Unavailable(self._away(f"HTTP {status}, not an answer of its API"))
        if status == 401:
            raise SignedOut(f"The token is wrong, or its session was logged out. {TOKEN_CURE}")
        if status != 200:
            raise Refusal(status, answer)
        return answer

    def _away(self, cause: str) -> str:
        return redact(f"Matrix does not answer at {self._base_url} ({cause}). {URL_CURE}")


@asynccontextmanager
async def open_api(base_url: str, token: str, proxy: str | None) -> AsyncIterator[Api]:
    async with open_client(base_url, proxy=proxy, headers={"authorization": f"Bearer {token}"}) as client:
        yield Api(client, base_url)
