"""Turns Slack's messages into what the mesh takes."""

from __future__ import annotations

import attrs

from agentmesh.connector import Inbound, Inbox
from agentmesh.kit.downloads import File
from agentmesh.kit.parts import author
from agentmesh.kit.styled import encodable
from agentmesh_slack.api import Json, Refusal
from agentmesh_slack.bot import Bot
from agentmesh_slack.markup import mentioned, readable

_MAX_LOOKUPS = 20


def group_of(channel: str) -> str | None:
    return None if channel.startswith("D") else channel


def thread_of(message: Json) -> str | None:
    """A message that has replies names itself as their thread, yet stands outside it."""
    thread = message.get("thread_ts")
    return None if thread == message["ts"] else thread


def files_of(message: Json) -> list[File]:
    return [
        File(
            each.get("url_private_download") or each.get("url_private") or each["id"],
            encodable(each.get("name") or each["id"]),
            each.get("mimetype") or "",
            int(each.get("size") or 0),
        )
        for each in message.get("files") or ()
    ]


@attrs.frozen
class Reader:
    """The reader of a bot's messages. Slack's only kind of reply is a thread under a message."""

    _bot: Bot
    _inbox: Inbox

    def is_ours(self, message: Json) -> bool:
        return self._bot.sender_of(message) in {self._bot.id, *self._inbox.own_ids()}

    async def read(self, channel: str, message: Json) -> tuple[Inbound, list[File]]:
        """Also returns the files of the message that it quotes."""
        is_bots = bool(message.get("bot_id"))
        # The other attachments are previews of links.
        shared = [each for each in message.get("attachments") or () if is_bots or each.get("is_share")]
        inbound = Inbound(
            text=await self._words(message),
            quoted="\n".join([await self._words(each) for each in shared]),
            peer=self._bot.sender_of(message),
            name=await self._name(message),
            group=group_of(channel),
            thread=thread_of(message),
            id=message["ts"],
            shared_id=group_of(channel) is not None,
            sent=float(message["ts"]),
            bot=is_bots,
        )
        if inbound.thread and (root := await self._root(channel, inbound.thread)):
            return await self._under(root, channel, inbound, calls_another=message["text"].startswith("<@"))
        return inbound, [file for each in shared for file in files_of(each)]

    async def _root(self, channel: str, thread: str) -> Json | None:
        try:
            answer = await self._bot.api.call("conversations.replies", channel=channel, ts=thread, limit=1)
        except Refusal as refusal:
            self._bot.context.log.info("The start of a thread can't be read. %s", refusal)
            return None
        return next((each for each in answer["messages"] if "user" in each or "bot_id" in each), None)

    async def _under(
        self, root: Json, channel: str, inbound: Inbound, *, calls_another: bool
    ) -> tuple[Inbound, list[File]]:
        words = await self._words(root)
        if self.is_ours(root) and not (inbound.bot or calls_another):
            agent = author(words) or root.get("username")
            inbound = attrs.evolve(inbound, replied_agent=agent, replied_peer=self._bot.sender_of(root))
        if not await self._is_first_request(channel, inbound):
            return inbound, []
        quoted = f"{await self._name(root)}: {words}\n{inbound.quoted}".strip()
        return attrs.evolve(inbound, quoted=quoted), files_of(root)

    async def _is_first_request(self, channel: str, inbound: Inbound) -> bool:
        """A thread is a new session, which needs to be told once what it is about."""
        if not self._inbox.addressed(inbound):
            return False
        store, key = self._bot.context.store, f"first request:{channel}:{inbound.thread}"
        if (first := await store.get(key)) is None:
            await store.put(key, inbound.id, expires=True)
        return first in (None, inbound.id)

    async def _words(self, message: Json) -> str:
        text = message.get("text", "")
        users = mentioned(text)[:_MAX_LOOKUPS]
        return readable(text, {user: (await self._bot.person(user)).handle for user in users})

    async def _name(self, message: Json) -> str:
        if name := message.get("username"):
            return encodable(name)
        return (await self._bot.person(message["user"])).name if "user" in message else ""
