"""Calls to Discord's REST API, each within the budget of the chat that it is for."""

from __future__ import annotations

import json
import logging
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx

from agentmesh.connector import MAX_FILE_BYTES, Attachment, ConnectorError, Unavailable, redact
from agentmesh.kit.bots.calls import Calls, TooMany
from agentmesh.kit.delivery import Unanswered
from agentmesh.kit.downloads import LeftOut, read_at_most
from agentmesh.kit.http import reaching, retry_after
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate

Json = dict[str, Any]

KEYS_IN_URLS = r"(?:(?<=/webhooks/)|(?<=/interactions/))\d+/[^\s/]+"
WRONG_TOKEN = "The token is wrong or revoked."
TOKEN_CURE = "Press Reset Token on the Bot page of Discord's developer portal, and copy it into `token`."

_PACE = Pace(limits=[Rate(5, 5)], spare=[Rate(1, 1), Rate(3, 5)])
_DISCORDS_DOMAINS = (".discord.gg", ".discord.com", ".discordapp.com", ".discordapp.net")
_TRANSFER_SECONDS = 120


class Refusal(ConnectorError):
    """An answer in which Discord says no. ``code`` is its own, finer than the HTTP ``status``."""

    def __init__(self, status: int, answer: Json) -> None:
        self.status, self.code = status, answer.get("code")
        words = redact(f"Discord refused a call ({status} {str(answer.get('message', ''))[:200]}).")
        if status == 413:
            words = "The file is too large for this chat: Discord takes 10 MB, or more in a boosted server."
        elif status == 401 and not self.code:
            words = f"{WRONG_TOKEN} {TOKEN_CURE}"
        super().__init__(words)


class Api:
    """The REST API, as one token sees it."""

    def __init__(
        self, client: httpx.AsyncClient, base_url: str, token: str, clock: Clock, log: logging.Logger
    ) -> None:
        self._client = client
        self._base_url = base_url
        self._headers = {"Authorization": f"Bot {token}", "User-Agent": "DiscordBot (agentmesh, 1)"}
        self._clock = clock
        self._calls = Calls(Budget(clock, lambda _: _PACE, overall=Rate(45, 1)), log)
        self._all_wait_until = 0.0

    def has_spare(self, chat: str) -> bool:
        return self._calls.budget.has_spare(chat)

    async def call(self, chat: str, method: str, path: str, body: Any = None, **more: Any) -> Any:
        """Waits out rate limits. Reads have their own, so a chat in slow mode is still heard."""
        chat = f"{chat} (reading)" if method == "GET" else chat
        return await self._calls.patiently(chat, lambda: self.request(method, path, body, chat=chat, **more))

    async def try_briefly(self, chat: str, method: str, path: str, body: Any = None) -> Any:
        return await self._calls.once(chat, lambda: self.request(method, path, body, chat=chat, patience=5))

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        chat: str | None = None,
        file: Attachment | None = None,
        patience: float = 30,
    ) -> Any:
        """One try, at once."""
        if (wait := self._all_wait_until - self._clock.now()) > 0:
            raise TooMany("Discord", wait)
        content: Json = {"json": body}
        if file:
            patience, body = _TRANSFER_SECONDS, body | {"attachments": [{"id": 0, "filename": file.name}]}
            upload = {"files[0]": (file.name, file.data)}
            content = {"data": {"payload_json": json.dumps(body)}, "files": upload}
        with reaching(self._away):
            response = await self._client.request(
                method, f"{self._base_url}/v10{path}", headers=self._headers, timeout=patience, **content
            )
        if chat and response.headers.get("X-RateLimit-Remaining") == "0":
            self._calls.budget.pause(chat, float(response.headers.get("X-RateLimit-Reset-After", 1)))
        return self._result(response)

    def _result(self, response: httpx.Response) -> Any:
        status = response.status_code
        try:
            answer = response.json()
        except ValueError:
            answer = None
        said = answer if isinstance(answer, dict) else {}
        if status == 429:
            error = TooMany("Discord", said.get("retry_after", retry_after(response.headers)))
            # One that is not JSON is Cloudflare's, and holds for the whole address.
            if said.get("global", answer is None):
                self._all_wait_until = self._clock.now() + error.retry_after
            raise error
        if status in (502, 504):
            raise Unanswered(self._away(f"HTTP {status}"))
        if status == 413 or (400 <= status < 500 and said):
            raise Refusal(status, said)
        if status != 204 and (status >= 300 or answer is None):
            raise Unavailable(self._away(f"HTTP {status}, not an answer of its API"))
        return answer

    def is_discords(self, url: str) -> bool:
        """Whether an address that came in an answer or an event may be followed."""
        there, here = urlsplit(url), urlsplit(self._base_url)
        is_secure, host = there.scheme in ("https", "wss"), there.hostname or ""
        if (host, there.port) == (here.hostname, here.port):
            return is_secure or here.scheme == "http"
        return is_secure and host.endswith(_DISCORDS_DOMAINS)

    async def download(self, url: str) -> bytes:
        """The address is signed, so it needs no token."""
        if not self.is_discords(url):
            raise LeftOut("it is not on Discord's servers")
        with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
            async with self._client.stream("GET", url, timeout=30) as response:
                if response.status_code in (403, 404):
                    raise LeftOut("Discord no longer has it")
                if response.status_code != 200:
                    raise Unavailable(self._away(f"HTTP {response.status_code} for a file"))
                return await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)

    def _away(self, cause: str) -> str:
        advice = "Check the network, `base_url` and `proxy`."
        return redact(f"Discord does not answer at {self._base_url} ({cause}). {advice}")
