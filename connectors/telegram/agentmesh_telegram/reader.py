"""Turns the messages that a person sent as one into what the mesh takes."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    Attachment,
    BusError,
    ConnectorError,
    Inbound,
    Inbox,
    Kind,
    Origin,
    Outbound,
    Unavailable,
)
from agentmesh_telegram.api import MAX_DOWNLOAD_BYTES, Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.content import File, file_of, text_of
from agentmesh_telegram.delivery import deliver
from agentmesh_telegram.label import author
from agentmesh_telegram.styled import encodable

_DOWNLOAD_PAUSES = (1, 4, None)
_TOO_LARGE = "Telegram lets a bot fetch at most 20 MB"


def topic_of(message: Json) -> int | None:
    # Outside forums a mere reply has a thread id too.
    return int(message["message_thread_id"]) if message.get("is_topic_message") else None


def _replied_to(message: Json) -> Json:
    """In a topic, a message that replies to nothing seems to reply to the topic's creation."""
    replied: Json = message.get("reply_to_message", {})
    return {} if "forum_topic_created" in replied else replied


class Reader:
    def __init__(self, bot: Bot, inbox: Inbox, tasks: TaskGroup) -> None:
        self._bot = bot
        self._inbox = inbox
        self._tasks = tasks

    async def read(self, key: str, messages: Sequence[Json]) -> Inbound | None:
        """None for messages that say nothing, such as the news that someone joined."""
        first, own_ids = messages[0], self._inbox.own_ids()
        chat, sender, replied = first["chat"], first["from"], _replied_to(first)
        said = [text_of(message, own_ids) for message in messages if "forward_origin" not in message]
        forwarded = [text_of(message, own_ids) for message in messages if "forward_origin" in message]
        files = [file for message in messages if (file := file_of(message))]
        if not (any(said) or any(forwarded) or files):
            return None

        # A bot that replies to all that we post must not be taken to be calling.
        replied_peer = None if sender["is_bot"] or "from" not in replied else str(replied["from"]["id"])
        agent = author(replied) if replied_peer in own_ids else None
        if replied_peer not in own_ids and (file := file_of(replied)):
            files.append(file)
        inbound = Inbound(
            text="\n".join(filter(None, said)),
            quoted="\n".join(filter(None, [text_of(first.get("quote", replied), own_ids), *forwarded])),
            peer=sender["id"],
            name=encodable(f"{sender.get('first_name', '')} {sender.get('last_name', '')}".strip()),
            group=None if chat["type"] == "private" else self._bot.groups.known_as(chat["id"]),
            thread=topic_of(first),
            id=key,
            shared_id=chat["type"] == "supergroup" and bool(first["message_id"]),
            bot=bool(sender["is_bot"]),
            replied_agent=agent if agent and self._inbox.is_agent_name(agent) else None,
            replied_peer=replied_peer,
        )
        if not files:
            return inbound
        if self._inbox.addressed(inbound):
            return await self._with_files(inbound, files)
        # The names stand in for the files in the group's context. They are not the sender's words.
        return _noting(inbound, [f"[{file.name}]" for file in files])

    async def _with_files(self, inbound: Inbound, files: Sequence[File]) -> Inbound:
        attachments, missing = [], []
        for file in files:
            if isinstance(found := await self._download(file), str):
                missing.append(f"{file.name} was left out: {found}.")
            elif file.media_type:
                attachments.append(Attachment(file.name, found, file.media_type))
            else:
                attachments.append(Attachment(file.name, found))
        if missing and not inbound.bot:
            self._tasks.start_soon(self._tell, inbound, "\n".join(missing))
        return _noting(attrs.evolve(inbound, attachments=attachments), [f"[{line}]" for line in missing])

    async def _download(self, file: File) -> bytes | str:
        """The content, or why there is none."""
        if file.size > MAX_DOWNLOAD_BYTES:
            return _TOO_LARGE
        for pause in _DOWNLOAD_PAUSES:
            try:
                return await self._bot.api.download(file.id)
            except (Refusal, Unavailable) as error:
                if isinstance(error, Refusal) and error.says("too big"):
                    return _TOO_LARGE
                self._bot.context.log.warning("A download failed. %s", error)
            if pause:
                await self._bot.clock.sleep(pause)
        return "Telegram did not hand it over, so please send it again"

    async def _tell(self, inbound: Inbound, text: str) -> None:
        origin = Origin(peer=inbound.peer, group=inbound.group, thread=inbound.thread, message_id=inbound.id)
        notice = Outbound(
            id=f"files:{inbound.id}", chain="", kind=Kind.NOTICE, sender="mesh", text=text, origin=origin
        )
        try:
            await deliver(self._bot, notice)
        except (BusError, ConnectorError, Unavailable) as error:
            self._bot.context.log.warning("Could not tell %s of a missing file. %s", inbound.peer, error)


def _noting(inbound: Inbound, notes: Sequence[str]) -> Inbound:
    return attrs.evolve(inbound, quoted="\n".join(filter(None, [inbound.quoted, *notes])))
