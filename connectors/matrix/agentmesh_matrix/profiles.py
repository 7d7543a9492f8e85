"""An agent's own name and picture on a message, for the clients that show them (MSC4144)."""

from __future__ import annotations

import math

import anyio

from agentmesh.connector import Attachment, ConnectorError, Kind, Outbound, Unavailable
from agentmesh.kit.downloads import read_at_most
from agentmesh.kit.http import open_client, reaching
from agentmesh.kit.pacing import Clock
from agentmesh.kit.styled import printable
from agentmesh_matrix.api import Json
from agentmesh_matrix.bot import Bot

_KEY = "com.beeper.per_message_profile"
_MAX_NAME_BYTES = 255
_MAX_PICTURE_BYTES = 5 * 2**20
# A message waits for its picture.
_PATIENCE_SECONDS = 10
_SECONDS_TO_THE_NEXT_TRY = 600


class Profiles:
    """Clients show only pictures that a homeserver has, so each is copied there, once in a run."""

    def __init__(self, bot: Bot, proxy: str | None, clock: Clock) -> None:
        self._bot = bot
        self._proxy = proxy
        self._clock = clock
        #: For each URL, the copy's address if there is one, and until when that holds.
        self._copies: dict[str, tuple[str | None, float]] = {}

    async def of(self, message: Outbound) -> Json:
        """The part of a content that says who speaks. Empty where the bot's own profile is the right one."""
        if message.kind == Kind.NOTICE or not (message.labelled or message.avatar):
            return {}
        name = printable(message.author).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        profile = {"id": message.sender} | ({"displayname": name} if message.labelled else {})
        if message.avatar and (copy := await self._copy_of(message.avatar, message.sender)):
            profile["avatar_url"] = copy
        return {_KEY: profile}

    async def _copy_of(self, url: str, agent: str) -> str | None:
        copy, until = self._copies.get(url, (None, -math.inf))
        if self._clock.now() >= until:
            try:
                with (
                    reaching("No answer came ({}).".format),
                    anyio.fail_after(_PATIENCE_SECONDS),
                ):
                    copy, until = await self._bot.api.upload(await self._fetch(url)), math.inf
            except (ConnectorError, Unavailable) as error:
                self._bot.context.log.warning("%s speaks without its `avatar`. %s", agent, error)
                until = self._clock.now() + _SECONDS_TO_THE_NEXT_TRY
            self._copies[url] = copy, until
        return copy

    async def _fetch(self, url: str) -> Attachment:
        """With a client of its own, which does not have the token."""
        async with (
            open_client(url, proxy=self._proxy, follow_redirects=True) as client,
            client.stream("GET", url) as response,
        ):
            kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            if response.status_code != 200 or not kind.startswith("image/"):
                raise ConnectorError(f"Its URL gives no picture (HTTP {response.status_code}, {kind!r:.50}).")
            return Attachment("avatar", await read_at_most(response.aiter_bytes(), _MAX_PICTURE_BYTES), kind)
