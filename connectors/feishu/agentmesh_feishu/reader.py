"""Turns a message into what the mesh takes, with what only the API knows: names, and quoted messages."""

from __future__ import annotations

import re
from contextlib import suppress

import attrs

from agentmesh.connector import Context, Inbound, Inbox, Unavailable
from agentmesh.kit.downloads import File
from agentmesh.kit.events import skipping
from agentmesh.kit.parts import author
from agentmesh_feishu.api import MESSAGES, Api, Json, Refusal
from agentmesh_feishu.content import Mention, Message


def handle_of(name: str) -> str:
    """The name as one word, which can follow an @."""
    return "_".join(re.findall(r"[\w-]+", name)) or "bot"


@attrs.frozen(kw_only=True)
class Reader:
    """The reader of one app's messages. ``bot`` is Feishu's record of the app's bot."""

    _api: Api
    _bot: Json
    _inbox: Inbox
    _context: Context
    #: Only those who are heard get in here.
    _names: dict[str, str] = attrs.Factory(dict)

    def is_us(self, id: str) -> bool:
        return id in (self._bot["open_id"], self._api.app_id)

    async def read(self, message: Message, group: str | None) -> tuple[Inbound, list[File]]:
        """Also returns the files of the message that it replies to."""
        inbound = Inbound(
            text=message.text(self._written),
            peer=message.sender,
            name=await self._name_of_sender(message),
            group=group,
            thread=message.thread,
            id=message.id,
            sent=message.milliseconds / 1000,
            bot=message.is_from_bot,
        )
        if message.type == "merge_forward":
            forwarded = (await self._fetch(message.chat, message.id))[1:]
            quoted = "\n".join(map(self._quotation, forwarded)) or "[forwarded messages that can't be read]"
            return attrs.evolve(inbound, quoted=quoted), []
        if message.parent and (found := await self._fetch(message.chat, message.parent)):
            # The sender's own words count, whatever they reply to.
            with skipping(self._context.log):
                return await self._replying(inbound, found)
        return inbound, []

    async def note_stored(self, inbound: Inbound) -> None:
        if inbound.thread and inbound.quoted and self._inbox.addressed(inbound):
            await self._context.store.put(f"quoted:{inbound.thread}", True, expires=True)

    async def _replying(self, inbound: Inbound, found: list[Message]) -> tuple[Inbound, list[File]]:
        parent = found[0]
        sender = self._api.app_id if self.is_us(parent.sender) else parent.sender
        is_ours = sender in self._inbox.own_ids()
        # A bot that replies to all that we post is not calling, and a thread is no reply to whoever began it.
        if not inbound.bot and (is_ours or not inbound.thread):
            agent = author(parent.text(self._written)) if is_ours else None
            inbound = attrs.evolve(inbound, replied_agent=agent, replied_peer=sender)
        if inbound.thread and await self._context.store.get(f"quoted:{inbound.thread}"):
            return inbound, []
        return attrs.evolve(inbound, quoted="\n".join(map(self._quotation, found))), parent.files()

    def _quotation(self, message: Message) -> str:
        words = message.text(self._written) or f"[{message.type}]"
        return f"{message.sender_name}: {words}" if message.sender_name else words

    def _written(self, mention: Mention) -> str:
        if self.is_us(mention.id):
            return f"@{handle_of(self._bot['app_name'])}"
        handle = handle_of(mention.name)
        # A colleague who has an agent's name is not that agent.
        return mention.name if self._inbox.is_agent_name(handle) and not mention.is_bot else f"@{handle}"

    async def _name_of_sender(self, message: Message) -> str:
        if message.sender_name:
            self._names[message.sender] = message.sender_name
        elif message.sender not in self._names:
            with suppress(Unavailable):
                found = await self._fetch(message.chat, message.id)
                self._names[message.sender] = found[0].sender_name if found else ""
        return self._names.get(message.sender, "")

    async def _fetch(self, chat: str, id: str) -> list[Message]:
        """The message, then any that it forwards. Nothing if it was recalled or may not be read."""
        try:
            with skipping(self._context.log):
                found = await self._api.read(chat, f"{MESSAGES}/{id}", with_sender_name=True)
                return [Message.from_api(each) for each in found["items"] if not each.get("deleted")]
        except Refusal as refusal:
            self._context.log.info("Message %s can't be read. %s", id, refusal)
        return []
