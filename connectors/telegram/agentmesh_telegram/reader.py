"""Turns the messages that a person sent as one into what the mesh takes."""

from __future__ import annotations

from collections.abc import Sequence

from anyio.abc import TaskGroup

from agentmesh.connector import BusError, ConnectorError, Inbound, Inbox, Outbound, Unavailable
from agentmesh.kit.downloads import Downloads, File, naming
from agentmesh.kit.gate import Gate
from agentmesh.kit.parts import author
from agentmesh.kit.styled import encodable
from agentmesh_telegram.api import MAX_DOWNLOAD_BYTES, Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.bundles import Piece
from agentmesh_telegram.content import file_of, text_of
from agentmesh_telegram.delivery import send
from agentmesh_telegram.entities import units


def _topic_of(message: Json) -> int | None:
    # Outside forums a mere reply has a thread id too.
    return int(message["message_thread_id"]) if message.get("is_topic_message") else None


def _replied_to(message: Json) -> Json:
    """In a topic, a message that replies to nothing seems to reply to the topic's creation."""
    replied: Json = message.get("reply_to_message", {})
    return {} if "forum_topic_created" in replied else replied


class Reader:
    """The reader of a bot's messages, which also decides whose are heard."""

    def __init__(self, bot: Bot, inbox: Inbox, gate: Gate, tasks: TaskGroup) -> None:
        self._bot = bot
        self._inbox = inbox
        self._gate = gate
        self._tasks = tasks
        self._downloads = Downloads(
            platform="Telegram",
            max_bytes=MAX_DOWNLOAD_BYTES,
            fetch=bot.api.download,
            clock=bot.clock,
            log=bot.context.log,
        )

    def piece(self, update: Json) -> Piece | None:
        """None for a message that is not to be heard."""
        message = update["message"]
        if not self._admits(message):
            return None
        return Piece(
            update=update,
            key=self._bot.message_key(message, update["update_id"]),
            chat=self._bot.groups.known_as(message["chat"]["id"]) or str(message["chat"]["id"]),
            source=(_topic_of(message), int(message["from"]["id"])),
            date=int(message["date"]),
            album=message.get("media_group_id"),
            length=units(encodable(message.get("text", ""))),
            command=any(e["type"] == "bot_command" and not e["offset"] for e in message.get("entities", ())),
            seen=self._bot.clock.now(),
        )

    def _admits(self, message: Json) -> bool:
        chat = message["chat"]
        if chat["type"] != "private" and self._bot.groups.known_as(chat["id"]) is None:
            return self._gate.refuse(f"Ignored group {chat['id']:d}. To hear it, add that id to `groups`.")
        # Its `from` is a stand-in that all such senders share.
        if "sender_chat" in message:
            return self._gate.refuse(
                f"Ignored an anonymous admin or a channel in {chat['id']:d}. Only people who write "
                "under their own name can be allowed."
            )
        return self._gate.admits(str(message["from"]["id"]), bot=message["from"]["is_bot"])

    def read(self, key: str, messages: Sequence[Json]) -> tuple[Inbound | None, Sequence[File]]:
        """The message, and the files to fetch for it. None if it says nothing, as when someone has joined."""
        first, own_ids = messages[0], self._inbox.own_ids()
        chat, sender, replied = first["chat"], first["from"], _replied_to(first)
        said = [text_of(message, own_ids) for message in messages if "forward_origin" not in message]
        forwarded = [text_of(message, own_ids) for message in messages if "forward_origin" in message]
        files = [file for message in messages if (file := file_of(message))]
        if not (any(said) or any(forwarded) or files):
            return None, ()

        # A bot that replies to all that we post must not be taken to be calling.
        replied_peer = None if sender["is_bot"] or "from" not in replied else str(replied["from"]["id"])
        agent = (
            author(replied.get("text") or replied.get("caption") or "") if replied_peer in own_ids else None
        )
        if replied_peer not in own_ids and (file := file_of(replied)):
            files.append(file)
        inbound = Inbound(
            text="\n".join(filter(None, said)),
            quoted="\n".join(filter(None, [text_of(first.get("quote", replied), own_ids), *forwarded])),
            peer=sender["id"],
            name=encodable(f"{sender.get('first_name', '')} {sender.get('last_name', '')}".strip()),
            group=None if chat["type"] == "private" else self._bot.groups.known_as(chat["id"]),
            thread=_topic_of(first),
            id=key,
            shared_id=chat["type"] == "supergroup" and bool(first["message_id"]),
            bot=bool(sender["is_bot"]),
            replied_agent=agent if agent and self._inbox.is_agent_name(agent) else None,
            replied_peer=replied_peer,
        )
        if files and not self._inbox.addressed(inbound):
            return naming(inbound, files), ()
        return inbound, files

    async def with_files(self, inbound: Inbound, files: Sequence[File]) -> Inbound:
        whole, notice = await self._downloads.attach(inbound, files)
        if notice:
            self._tasks.start_soon(self._tell, notice)
        return whole

    async def _tell(self, notice: Outbound) -> None:
        try:
            await send(self._bot, notice)
        except (BusError, ConnectorError, Unavailable) as error:
            self._bot.context.log.warning(
                "Could not tell %s of a missing file. %s", notice.origin.peer, error
            )
