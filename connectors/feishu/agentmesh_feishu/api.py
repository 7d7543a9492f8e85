"""Calls to Feishu's open API, which reports most errors as a code inside its answer."""

from __future__ import annotations

import logging
import mimetypes
import re
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import httpx

from agentmesh.connector import MAX_FILE_BYTES, Attachment, ConnectorError, Unavailable, redact
from agentmesh.kit.bots.calls import Calls, TooMany
from agentmesh.kit.bots.tokens import AccessToken, Expired
from agentmesh.kit.downloads import LeftOut, read_at_most
from agentmesh.kit.http import reaching
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate

Json = dict[str, Any]

MESSAGES = "/im/v1/messages"
SECRET_CURE = (
    "Copy `app_id` and `app_secret` from Credentials & Basic Info in the developer console. "
    'An app of Lark needs base_url = "https://open.larksuite.com".'
)

_PACE = Pace(limits=[Rate(5, 1)], spare=[Rate(1, 1)])
_TOO_MANY, _EXPIRED, _OUT_OF_QUOTA = (99991400, 230020), 99991663, 99991403
# Feishu is busy, has failed inside, or is still sending the message with this uuid.
_PASSING = (1, 1000040343, 230049)
_TRANSFER_SECONDS = 120


class Refusal(ConnectorError):
    """An answer in which Feishu says no to one call."""

    def __init__(self, code: int, words: object) -> None:
        self.code = code
        super().__init__(redact(f"Feishu refused a call ({code}: {' '.join(str(words).split())[:500]})."))


class WrongSecret(ConnectorError):
    """Feishu does not take the app's id and secret, so no call can work."""

    def __init__(self, code: int) -> None:
        self.problem = f"Feishu does not accept this app's id and secret (code {code})."
        super().__init__(f"{self.problem} {SECRET_CURE}")


def an_id(value: object) -> str:
    """An id or a file's key, fit for a URL's path."""
    if not (isinstance(value, str) and re.fullmatch(r"[\w-]{1,200}", value, re.ASCII)):
        raise ValueError("not an id")
    return value


class Api:
    """The open API, as one app sees it. The secret and its tokens go to the client's base URL alone."""

    def __init__(
        self, client: httpx.AsyncClient, app_id: str, secret: str, clock: Clock, log: logging.Logger
    ) -> None:
        self.app_id = app_id
        self._secret = secret
        self._client = client
        self._token = AccessToken(self._new_token, clock)
        # An app may call each API 1,000 times a minute.
        self.calls = Calls(Budget(clock, lambda _: _PACE, overall=Rate(16, 1)), log)

    async def request(self, method: str, path: str, **content: Any) -> Json:
        """One try, at once. ``content`` is httpx's."""

        async def attempt(token: str) -> Json:
            return await self._ask(method, f"/open-apis{path}", headers=_bearing(token), **content)

        return await self._token.use(attempt)

    async def call(self, chat: str, method: str, path: str, **content: Any) -> Json:
        """Waits out the chat's rate limit, and returns the answer's ``data``."""
        answer = await self.calls.patiently(chat, partial(self.request, method, path, **content))
        return answer.get("data") or {}

    async def read(self, chat: str, path: str, **query: Any) -> Json:
        """A chat that may not be posted to for a while is still heard."""
        return await self.call(f"{chat} (reading)", "GET", path, params=query)

    async def endpoint(self) -> Json:
        """The address for one connection, and how often to ping it."""
        keys = {"AppID": self.app_id, "AppSecret": self._secret}
        found: Json = (await self._ask("POST", "/callback/ws/endpoint", json=keys))["data"]
        if self._client.base_url.scheme == "https" and not found["URL"].startswith("wss://"):
            raise Unavailable(self._away("it offers a WebSocket without TLS"))
        return found

    async def upload(self, chat: str, file: Attachment) -> tuple[str, Json]:
        """The type and the content of the message that shows it."""
        send = partial(self.call, f"{chat} (uploading)", "POST", timeout=_TRANSFER_SECONDS)
        if file.is_image:
            # A picture that is too large, or damaged, may still go as a file.
            with suppress(Refusal):
                form = {"image_type": "message"}
                return "image", await send("/im/v1/images", data=form, files={"image": file.data})
        form = {"file_type": "stream", "file_name": file.name}
        return "file", await send("/im/v1/files", data=form, files={"file": file.data})

    async def download(self, resource: str) -> bytes | Attachment:
        """Only the download tells a picture's type, and so its name."""

        async def attempt(token: str) -> bytes | Attachment:
            url = f"/open-apis{MESSAGES}/{resource}"
            with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
                async with self._client.stream("GET", url, headers=_bearing(token)) as response:
                    data = await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)
            if response.status_code != 200:
                self._checked(httpx.Response(response.status_code, content=data))
                raise Unavailable(self._away(f"HTTP {response.status_code} for a file"))
            if not resource.endswith("type=image"):
                return data
            media_type = response.headers.get("Content-Type", "").partition(";")[0]
            return Attachment(f"image{mimetypes.guess_extension(media_type) or ''}", data, media_type)

        try:
            return await self._token.use(attempt)
        except Refusal as refusal:
            raise LeftOut(f"Feishu does not let the bot fetch it (code {refusal.code})") from None

    async def _new_token(self) -> tuple[str, float]:
        keys = {"app_id": self.app_id, "app_secret": self._secret}
        try:
            answer = await self._ask("POST", "/open-apis/auth/v3/tenant_access_token/internal", json=keys)
        except Refusal as refusal:
            raise WrongSecret(refusal.code) from None
        return answer["tenant_access_token"], answer["expire"]

    async def _ask(self, method: str, path: str, **content: Any) -> Json:
        with reaching(self._away):
            return self._checked(await self._client.request(method, path, **content))

    def _checked(self, response: httpx.Response) -> Json:
        status, answer = response.status_code, {}
        with suppress(ValueError, TypeError):
            answer = dict(response.json())
        code = answer.get("code")
        if code == _OUT_OF_QUOTA:
            raise Unavailable("The tenant has used up this month's calls to Feishu's API.", retry_after=3600)
        if status == 429 or code in _TOO_MANY:
            reset = response.headers.get("x-ogw-ratelimit-reset", "")
            raise TooMany("Feishu", float(reset) if reset.isdecimal() else None)
        if code == _EXPIRED:
            raise Expired("Feishu does not take the access token that it gave out.")
        if status == 413:
            raise Refusal(status, "too large")
        if not isinstance(code, int):
            raise Unavailable(self._away(f"HTTP {status}, not an answer of its API"))
        if status >= 500 or code in _PASSING:
            raise Unavailable(self._away(f"HTTP {status}, code {code}"))
        if code:
            raise Refusal(code, answer.get("msg"))
        return answer

    def _away(self, cause: str) -> str:
        advice = "Check the network, `base_url` and `proxy`."
        return redact(f"Feishu does not answer at {self._client.base_url} ({cause}). {advice}")


def _bearing(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
