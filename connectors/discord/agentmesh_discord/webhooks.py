"""Names and pictures. Only a channel's webhook can post under another than the bot's own."""

from __future__ import annotations

from collections import defaultdict

import anyio

from agentmesh.connector import Attachment, Outbound, register_secret
from agentmesh_discord.api import Json, Refusal
from agentmesh_discord.bot import Bot

_NAME = "agentmesh"
# Discord bans an address that is refused too often.
_SECONDS_BETWEEN_TRIES = 300
_MAX_NAME_LENGTH = 80


class Webhooks:
    """The bot's webhook in each group, found or made when it is first needed."""

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._paths: dict[str, str] = {}
        self._next_try: dict[str, float] = {}
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def post(self, message: Outbound, channel: str, body: Json, file: Attachment | None) -> bool:
        """False if it can't be done, so that the bot has to post it under a label."""
        group, thread = message.origin.chat, message.origin.thread
        if (path := self._paths.get(group)) is None:
            return False
        author = {"username": message.author[:_MAX_NAME_LENGTH], "avatar_url": message.avatar or None}
        path += "?wait=true" + (f"&thread_id={channel}" if thread else "")
        try:
            await self._bot.api.call(channel, "POST", path, body | author, file=file)
        except Refusal as refusal:
            # Someone deleted the webhook, or the name is one that Discord forbids, such as "Clyde".
            self._bot.context.log.info("The webhook of group %s did not post. %s", group, refusal)
            if refusal.status in (401, 404):
                self._paths.pop(group, None)
            return False
        return True

    async def prepare(self, group: str) -> None:
        """Comes before the posts, so that a call of its own that gets no answer is not taken for one."""
        async with self._locks[group]:
            if group not in self._paths and self._next_try.get(group, 0) <= self._bot.clock.now():
                try:
                    hook = await self._find_or_make(group)
                except Refusal as refusal:
                    self._next_try[group] = self._bot.clock.now() + _SECONDS_BETWEEN_TRIES
                    self._bot.context.log.warning(
                        "In group %s the agents' names open their messages. For names and pictures of "
                        "their own, give the bot the permission Manage Webhooks there. %s",
                        group,
                        refusal,
                    )
                else:
                    register_secret(hook["token"])
                    self._paths[group] = f"/webhooks/{hook['id']}/{hook['token']}"

    async def _find_or_make(self, group: str) -> Json:
        api, path = self._bot.api, f"/channels/{group}/webhooks"
        hooks: list[Json] = await api.call(group, "GET", path)
        ours = [hook for hook in hooks if hook.get("application_id") == self._bot.application]
        usable = next((hook for hook in ours if hook.get("token")), None)
        return usable or await api.call(group, "POST", path, {"name": _NAME})
