"""Calls to DingTalk's API, and to the older one that takes uploads."""

from __future__ import annotations

import io
import json
import logging
import mimetypes
import zipfile
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import httpx
from anyio import to_thread

from agentmesh.connector import MAX_FILE_BYTES, Attachment, ConnectorError, Origin, Unavailable, redact
from agentmesh.kit.bots.calls import Calls, TooMany
from agentmesh.kit.bots.tokens import AccessToken, Expired
from agentmesh.kit.delivery import Unanswered
from agentmesh.kit.downloads import LeftOut, read_at_most
from agentmesh.kit.http import reaching
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate

Json = dict[str, Any]
#: The name of one of DingTalk's templates, and its parameters.
Post = tuple[str, Json]

TOPIC = "/v1.0/im/bot/messages/get"
#: Opens the id of a ``File`` that came with no name, which only its download tells.
NAMELESS = "nameless:"
SECRET_CURE = "Copy `client_id` and `client_secret` from the app's Credentials page in the developer console."
SCOPE_CURE = "Add qyapi_robot_sendmsg on the app's Permissions page, and publish a new version."

_MAX_UPLOAD_BYTES = 20 * 2**20
_TRANSFER_SECONDS = 120
_PICTURES = ("image/jpeg", "image/png", "image/gif", "image/bmp")
_IN_A_GROUP, _ELSEWHERE = Pace(limits=[Rate(20, 60)]), Pace(limits=[Rate(5, 1)])

_WRONG_SECRET = ("invalidClientIdOrSecret", "authFailed")
_EXPIRED = ("InvalidAuthentication", "40014", "42001")
_TOO_FAST = ("send.too.fast", "send.byToken.tooFast", "too.many.group", "too.many.people", "90002", "90018")
_WRONG_FILE_TYPE = "40005"


class Refusal(ConnectorError):
    """An answer in which DingTalk says no to one call."""

    def __init__(self, code: str, words: object) -> None:
        self.code = code
        self.lacks_scope = code.endswith("AccessTokenPermissionDenied")
        said = " ".join(f"{code}: {words}".split())[:300]
        super().__init__(redact(f"DingTalk refused a call ({said}). {SCOPE_CURE * self.lacks_scope}".strip()))


class WrongSecret(ConnectorError):
    """DingTalk knows no app with this id and secret."""

    PROBLEM = "DingTalk does not accept this client id and secret."

    def __init__(self) -> None:
        super().__init__(f"{self.PROBLEM} {SECRET_CURE}")


def dumped(parameters: Json) -> str:
    """A template's parameters travel as JSON in a string."""
    return json.dumps(parameters, ensure_ascii=False)


def upload_url(base: httpx.URL) -> httpx.URL:
    """DingTalk takes uploads on a second host. Any other server gets them itself."""
    host = f"o{base.host}" if base.host in ("api.dingtalk.com", "api.dingtalk.io") else base.host
    return base.copy_with(host=host, path=f"{base.path.rstrip('/')}/media/upload")


class Api:
    """The API, as one app's robot sees it."""

    def __init__(
        self, client: httpx.AsyncClient, client_id: str, secret: str, clock: Clock, log: logging.Logger
    ) -> None:
        self._client = client
        self._id = client_id
        self._secret = secret
        self._is_secure = client.base_url.scheme == "https"
        self._token = AccessToken(self._new_token, clock)
        self._calls = Calls(Budget(clock, _pace_of, overall=Rate(15, 1)), log)

    async def sign_in(self) -> None:
        await self._token.use(lambda token: anyio.lowlevel.checkpoint())

    async def stream_url(self) -> str:
        """It holds a ticket for one connection."""
        topics = [{"type": "CALLBACK", "topic": TOPIC}]
        keys = {"clientId": self._id, "clientSecret": self._secret, "subscriptions": topics}
        found = await self._ask("/v1.0/gateway/connections/open", "endpoint", "ticket", json=keys)
        url = httpx.URL(found["endpoint"]).copy_add_param("ticket", found["ticket"])
        if self._is_secure and url.scheme != "wss":
            raise Unavailable(self._away("its Stream has no TLS"))
        return str(url)

    async def post(self, origin: Origin, post: Post) -> None:
        """Waits out the chat's rate limit. These two calls have no way to mention anyone."""
        body = {"msgKey": post[0], "msgParam": dumped(post[1])}

        async def to_the_person() -> None:
            answer = await self._as_robot("oToMessages/batchSend", **body, userIds=[origin.peer])
            if answer.get("flowControlledStaffIdList"):
                raise TooMany("DingTalk")
            if answer.get("invalidStaffIdList"):
                raise Refusal("invalidStaffIdList", f"the organisation has no user {origin.peer}")

        to_the_group = partial(self._as_robot, "groupMessages/send", **body, openConversationId=origin.group)
        if origin.group:
            await self._calls.patiently(f"group {origin.group}", to_the_group)
        else:
            await self._calls.patiently(origin.peer, to_the_person)

    async def upload(self, origin: Origin, file: Attachment) -> Post:
        """Returns the post that shows the file."""
        if len(file.data) > _MAX_UPLOAD_BYTES:
            raise ConnectorError(f"It has {len(file.data) / 2**20:.1f} MB, and DingTalk takes at most 20 MB.")
        if file.media_type in _PICTURES:
            # A damaged picture may still go as a file.
            with suppress(Refusal):
                return "sampleImageMsg", {"photoURL": await self._store(origin, "image", file)}
        try:
            media = await self._store(origin, "file", file)
        except Refusal as refusal:
            if refusal.code != _WRONG_FILE_TYPE:
                raise
            file = await to_thread.run_sync(_zipped, file)
            media = await self._store(origin, "file", file)
        suffix = file.name.rpartition(".")[2].lower() if "." in file.name else "file"
        return "sampleFile", {"mediaId": media, "fileName": file.name, "fileType": suffix}

    async def download(self, id: str) -> bytes | Attachment:
        try:
            url = await self._locate(id.removeprefix(NAMELESS))
        except Refusal as refusal:
            raise LeftOut(f"DingTalk does not give it out ({refusal.code})") from None
        with reaching(self._away), anyio.fail_after(_TRANSFER_SECONDS):
            # DingTalk names its storage with http, though that also speaks TLS.
            url = url.replace("http://", "https://", 1) if self._is_secure else url
            async with self._client.stream("GET", url) as response:
                if not response.is_success:
                    raise Unavailable(self._away(f"its storage says HTTP {response.status_code}"))
                data = await read_at_most(response.aiter_bytes(), MAX_FILE_BYTES)
        if not id.startswith(NAMELESS):
            return data
        told = (response.headers.get("Content-Type"), mimetypes.guess_type(response.url.path)[0])
        media_type = next((each for each in told if each in (*_PICTURES, "image/webp")), "image/jpeg")
        return Attachment(f"picture.{media_type.removeprefix('image/')}", data, media_type)

    async def probe(self) -> Refusal | None:
        """Asks for a file that does not exist. That shows nobody anything, and needs the scope of a post."""
        try:
            await self._locate("none")
        except Refusal as refusal:
            return refusal
        return None

    async def _locate(self, code: str) -> str:
        ask = partial(self._as_robot, "messageFiles/download", "downloadUrl", downloadCode=code)
        # Each file waits by itself, as one chat's must not wait for another's.
        return str((await self._calls.patiently(f"of file {hash(code)}", ask))["downloadUrl"])

    async def _store(self, origin: Origin, type: str, file: Attachment) -> str:
        async def attempt(token: str) -> Json:
            return await self._ask(
                upload_url(self._client.base_url),
                "media_id",
                params={"access_token": token, "type": type},
                data={"type": type},
                files={"media": (file.name, file.data)},
                timeout=_TRANSFER_SECONDS,
            )

        chat = f"{origin.group or origin.peer} (uploads)"
        try:
            return str((await self._calls.patiently(chat, partial(self._token.use, attempt)))["media_id"])
        except Unanswered as error:
            # Nothing was posted, so this is no reason to count the part as sent.
            raise Unavailable(str(error)) from None

    async def _as_robot(self, path: str, /, *wanted: str, **body: Any) -> Json:
        async def attempt(token: str) -> Json:
            headers = {"x-acs-dingtalk-access-token": token}
            return await self._ask(
                f"/v1.0/robot/{path}", *wanted, headers=headers, json={"robotCode": self._id, **body}
            )

        return await self._token.use(attempt)

    async def _new_token(self) -> tuple[str, float]:
        keys = {"appKey": self._id, "appSecret": self._secret}
        try:
            answer = await self._ask("/v1.0/oauth2/accessToken", "accessToken", "expireIn", json=keys)
        except Unanswered as error:
            # The post that needed it has not left.
            raise Unavailable(str(error)) from None
        return answer["accessToken"], float(answer["expireIn"])

    async def _ask(self, url: str | httpx.URL, *wanted: str, **content: Any) -> Json:
        """One try. The answer has the ``wanted`` keys."""
        with reaching(self._away):
            response = await self._client.post(url, **content)
        answer: Any = None
        with suppress(ValueError):
            answer = response.json()
        if isinstance(answer, dict):
            self._raise_its_error(response.status_code, answer)
            if response.is_success and all(answer.get(key) for key in wanted):
                return answer
        if response.status_code == 429:
            raise TooMany("DingTalk")
        raise Unavailable(self._away(f"HTTP {response.status_code}, not an answer of its API"))

    def _raise_its_error(self, status: int, answer: Json) -> None:
        """The older API reports errors as numbers, inside HTTP 200."""
        if "punish" in answer:
            # DingTalk has blocked this address, which it does for 5 minutes.
            raise TooMany("DingTalk", 300)
        code = str(answer.get("code") or answer.get("sub_code") or answer.get("errcode") or "")
        if not code:
            return
        if code in _WRONG_SECRET:
            raise WrongSecret
        if code in _EXPIRED:
            raise Expired("DingTalk refuses the access token that it has just given out.")
        if status == 429 or code in _TOO_FAST or "QpsLimit" in code:
            raise TooMany("DingTalk")
        if "ApiCountLimit" in code or code == "90020":
            raise Unavailable("The organisation has no calls to DingTalk's API left.", retry_after=3600)
        if code == "unknown.send.result":
            raise Unanswered("DingTalk can't tell whether it has posted a message.")
        if status >= 500 or code == "-1":
            raise Unavailable(self._away(f"HTTP {status}, it is busy or has failed"))
        raise Refusal(code, answer.get("message") or answer.get("errmsg"))

    def _away(self, cause: str) -> str:
        advice = "Check the network, `base_url` and `proxy`."
        return redact(f"DingTalk does not answer at {self._client.base_url} ({cause}). {advice}")


def _pace_of(chat: str) -> Pace:
    return _IN_A_GROUP if chat.startswith("group ") else _ELSEWHERE


def _zipped(file: Attachment) -> Attachment:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(file.name, file.data)
    return Attachment(f"{file.name}.zip", packed.getvalue())
