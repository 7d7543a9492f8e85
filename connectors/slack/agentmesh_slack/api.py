"""Calls to Slack's Web API, and the transfer of files."""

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

POST, EDIT, CONNECT = "chat.postMessage", "chat.update", "apps.connections.open"
#: Whoever has the URL of an upload can fill it.
KEYS_IN_URLS = r"(?<=/upload/v1/)\S+"

_POSTS = Pace(limits=[Rate(1, 1)])
_OTHERS = Pace(limits=[Rate(50, 60)], spare=[Rate(1, 1.5)])
_TRANSFER_SECONDS = 120
_TOKEN_ERRORS = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")


class Refusal(ConnectorError):
    """An answer in which Slack says no, with its word for why as ``code``."""

    def __init__(self, method: str, answer: Json) -> None:
        self.code = str(answer.get("error"))[:100]
        self.is_of_token = self.code in _TOKEN_ERRORS
        self.problem = redact(f"Slack refused {method} ({self.code}).")
        if method == CONNECT:
            self.cure = "Set `app_token` to a token with connections:write, from the app's Basic Information."
        elif self.is_of_token:
            self.cure = "Set `token` to the Bot User OAuth Token, from the app's OAuth & Permissions."
        elif self.code == "missing_scope":
            self.cure = f"Add the scope {str(answer.get('needed'))[:100]}, and reinstall the app."
        elif self.code in ("not_in_channel", "channel_not_found"):
            self.cure = "Check the channel's id, and /invite the bot there."
        else:
            self.cure = ""
        super().__init__(f"{self.problem} {self.cure}".strip())


class Api:
    """The Web API, as one app sees it. Slack counts calls by method, and posts also by chat."""

    def __init__(
        self, client: httpx.AsyncClient, base_url: str, token: str, clock: Clock, log: logging.Logger
    ) -> None:
        self._client, self._base_url, self._token = client, base_url, token
        budget = Budget[str](clock, lambda key: _POSTS if key.startswith(POST) else _OTHERS, Rate(20, 1))
        self._calls = Calls(budget, log)
        #: As the latest answer listed them.
        self.scopes: set[str] = set()

    async def call(self, method: str, **arguments: Any) -> Json:
        """Waits out rate limits, with only the calls of this method to this chat behind it."""
        chat = arguments.get("channel") or arguments.get("users") or arguments.get("channel_id")
        return await self._calls.patiently(f"{method} {chat}", lambda: self.request(method, arguments))

    async def try_briefly(self, method: str, **arguments: Any) -> Json:
        """One short try. The drafts of all chats share one allowance of edits."""
        key = EDIT if method == EDIT else f"{POST} {arguments['channel']}"
        if not self._calls.budget.has_spare(key):
            # Another chat's draft came first, and this chat's answer must not wait out its pause.
            raise TooMany("Slack")
        return await self._calls.once(key, lambda: self.request(method, arguments, patience=10))

    def has_spare(self, channel: str) -> bool:
        return all(map(self._calls.budget.has_spare, (EDIT, f"{POST} {channel}")))

    async def request(
        self, method: str, arguments: Json | None = None, *, token: str = "", patience: float = 30
    ) -> Json:
        """One try, at once. It sends a form, since not every method takes JSON."""
        form = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in (arguments or {}).items()
            if value is not None
        }
        with reaching(self._away):
            response = await self._client.post(
                f"{self._base_url}/{method}", data=form, headers=self._bearing(token), timeout=patience
            )
        if not token and (scopes := response.headers.get("x-oauth-scopes")):
            self.scopes = {scope.strip() for scope in scopes.split(",")}
        return self._answer_in(response, method)

    def _answer_in(self, response: httpx.Response, method: str) -> Json:
        try:
            answer: Json = response.json()
            is_ok, code = answer["ok"], answer.get("error")
        except (ValueError, LookupError, TypeError):
            is_ok, code = False, None
        if is_ok:
            return answer
        if response.status_code == 429 or code == "ratelimited":
            raise TooMany("Slack", retry_after(response.headers))
        # After these, Slack may have done some of the work.
        if code in ("internal_error", "fatal_error") or response.status_code in (500, 502, 504):
            raise Unanswered(self._away(code or f"HTTP {response.status_code}"))
        if code in (None, "service_unavailable", "request_timeout"):
            raise Unavailable(self._away(code or f"HTTP {response.status_code}, not an answer of its API"))
        raise Refusal(method, answer)

    def is_slacks(self, url: str) -> bool:
        there, here = urlsplit(url), urlsplit(self._base_url)
        domains = (".slack.com", ".slack-gov.com")
        return there[:2] == here[:2] or (there.scheme == "https" and (there.hostname or "").endswith(domains))

    async def download(self, url: str) -> bytes:
        if not self.is_slacks(url):
            raise LeftOut("it is not on Slack's servers")
        if "files:read" not in self.scopes:
            # Slack would answer with its login page, as if that were the file.
            raise LeftOut("the Slack app lacks the scope files:read")
        with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
            async with self._client.stream("GET", url, headers=self._bearing(), timeout=30) as response:
                if response.status_code == 200:
                    return await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)
        if response.status_code in (302, 403, 404):
            raise LeftOut("Slack does not let the bot have it")
        raise Unavailable(self._away(f"HTTP {response.status_code} for a file"))

    async def upload(self, file: Attachment, channel: str) -> str:
        """Returns the id of the file, which no chat shows yet."""
        method, wanted = "files.getUploadURLExternal", {"filename": file.name, "length": len(file.data)}
        try:
            slot = await self._calls.patiently(f"{method} {channel}", lambda: self.request(method, wanted))
            if not self.is_slacks(slot["upload_url"]):
                raise ConnectorError("The address for the upload is not Slack's.")
            with reaching(self._away):
                sent = await self._client.post(
                    slot["upload_url"], content=file.data, timeout=_TRANSFER_SECONDS
                )
        except Unanswered as error:
            # Nothing can have been posted, so another try doubles nothing.
            raise Unavailable(str(error)) from None
        if sent.status_code != 200:
            passes = sent.is_server_error or sent.status_code == 429
            raise (Unavailable if passes else ConnectorError)(
                f"Slack did not take the upload (HTTP {sent.status_code})."
            )
        return str(slot["file_id"])

    def _bearing(self, token: str = "") -> dict[str, str]:
        return {"Authorization": f"Bearer {token or self._token}"}

    def _away(self, cause: str) -> str:
        advice = "Check the network, `base_url` and `proxy`."
        return redact(f"Slack does not answer at {self._base_url} ({cause}). {advice}")
