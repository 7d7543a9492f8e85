"""Turns the messages that a person sent as one into what the mesh takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    Inbound,
    Inbox,
)
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.downloads import File
from agentmesh.kit.gate import Gate
from agentmesh.kit.parts import author
from agentmesh.kit.questions import choice_of
from agentmesh.kit.styled import utf16_length
from agentmesh_telegram.api import Json
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.bundles import Bundle, Piece
from agentmesh_telegram.content import command_of, credited, file_of, name_of, text_of
from agentmesh_telegram.fingerprints import Fingerprints
from agentmesh_telegram.markup import ROOM
from agentmesh_telegram.posting import send

_PLACE = ("chat", "date", "message_thread_id", "is_topic_message")


def _topic_of(message: Json) -> int | None:
    # Outside forums a mere reply has a thread id too.
    return int(message["message_thread_id"]) if message.get("is_topic_message") else None


def _replied_to(message: Json) -> Json:
    """In a topic, a message that replies to nothing seems to reply to the topic's creation."""
    replied: Json = message.get("reply_to_message", {})
    return replied if replied and "forum_topic_created" not in replied else message.get("external_reply", {})


def _message_in(update: Json) -> Json:
    """The press of a button counts as a message with no words and no number, in the place of its question."""
    if (query := update.get("callback_query")) is None:
        return dict(update["message"])
    return {key: query["message"][key] for key in _PLACE if key in query["message"]} | {
        "from": query["from"],
        "message_id": 0,
    }


def _is_own(message: Json) -> bool:
    return "forward_origin" not in message


class Reader:
    """The reader of a bot's messages, which also decides whose are heard."""

    def __init__(self, bot: Bot, inbox: Inbox, gate: Gate, tasks: TaskGroup) -> None:
        self._bot = bot
        self._inbox = inbox
        self._gate = gate
        self._fingerprints = Fingerprints()
        self.hearing = Hearing(
            inbox,
            bot.context,
            tasks,
            bot.clock,
            platform="Telegram",
            fetch=bot.api.download,
            tell=partial(send, bot),
            max_bytes=bot.api.max_download,
        )

    async def piece(self, update: Json) -> Piece | None:
        """None for a message that is not to be heard, or is a command for another bot."""
        message = _message_in(update)
        if not await self._hears(message):
            return None
        command = command_of(message)
        if command and command[1] not in ("", self._bot.username.lower()):
            return None
        return Piece(
            update=update,
            key=self._bot.message_key(message, update["update_id"]),
            chat=self._bot.groups.known_as(message["chat"]["id"]) or str(message["chat"]["id"]),
            source=(_topic_of(message), int(message["from"]["id"])),
            date=int(message["date"]),
            album=message.get("media_group_id"),
            text=bool(message.get("text")),
            # Apps cut a paste at a line or a word, as early as half way to the limit.
            long=utf16_length(message.get("text", "")) >= ROOM.length // 2,
            command=command is not None,
            forward=not _is_own(message),
            reply=bool(_replied_to(message)),
            seen=self._bot.clock.now(),
        )

    async def _hears(self, message: Json) -> bool:
        chat = message["chat"]
        group = (
            None if chat["type"] == "private" else self._bot.groups.known_as(chat["id"]) or f"{chat['id']:d}"
        )
        # Its `from` is a stand-in that all such senders share.
        if "sender_chat" in message and group in (None, *self._bot.groups.allowed):
            return self._gate.refuse(
                f"Ignored an anonymous admin or a channel in {chat['id']:d}. Only people who write "
                "under their own name can be allowed."
            )
        who, text = message["from"], message.get("text", "")
        return await self._gate.hears(str(who["id"]), text, bot=who["is_bot"], name=name_of(who), group=group)

    async def read(self, joined: Bundle) -> tuple[Inbound | None, Sequence[File]]:
        """The message, and the files to fetch for it. None if it says nothing, as when someone has joined."""
        messages = [_message_in(piece.update) for piece in joined.pieces]
        if choice := choice_of(joined.pieces[0].update.get("callback_query", {}).get("data", "")):
            press = self._inbound(joined.key, messages[0], ())
            return attrs.evolve(press, answers=choice[0], option=choice[1], fingerprint=None), ()
        files = [file for message in messages if (file := file_of(message))]
        if not (files or any(text_of(message, ()) for message in messages)):
            return None, ()
        # The comment, if there is one, tells who is meant and what is replied to.
        main = next((message for message in messages if _is_own(message)), messages[0])
        inbound = self._inbound(joined.key, main, messages)
        if wanted := await self.hearing.wanted(inbound, files, [*filter(None, [file_of(_replied_to(main))])]):
            return inbound, wanted
        # The names stand in for the files. A forward's is in its quotation already.
        names = (credited(message, "") for message in messages if _is_own(message))
        return attrs.evolve(inbound, quoted="\n".join(filter(None, (inbound.quoted, *names)))), ()

    def _inbound(self, key: str, main: Json, messages: Sequence[Json]) -> Inbound:
        own_ids, chat, sender, replied = self._inbox.own_ids(), main["chat"], main["from"], _replied_to(main)
        said = "\n".join(
            filter(None, (text_of(message, own_ids) for message in messages if _is_own(message)))
        )
        quoted = [
            credited(message, text_of(message, own_ids)) for message in messages if not _is_own(message)
        ]
        if replied.get("message_id") not in [message["message_id"] for message in messages]:
            quoted.insert(0, credited(replied, text_of(main.get("quote", replied), own_ids)))
        # A bot that replies to all that we post must not be taken to be calling.
        replied_peer = None if sender["is_bot"] or "from" not in replied else str(replied["from"]["id"])
        agent = (
            author(replied.get("text") or replied.get("caption") or "") if replied_peer in own_ids else None
        )
        alike = (chat["id"], sender["id"], main["date"], said)
        return Inbound(
            text=said,
            quoted="\n".join(filter(None, quoted)),
            peer=sender["id"],
            name=name_of(sender),
            group=None if chat["type"] == "private" else self._bot.groups.known_as(chat["id"]),
            thread=_topic_of(main),
            id=key,
            shared_id=chat["type"] == "supergroup" and bool(main["message_id"]),
            sent=int(main["date"]),
            fingerprint=self._fingerprints.of(key, *alike) if chat["type"] == "group" else None,
            bot=bool(sender["is_bot"]),
            replied_agent=agent if agent and self._inbox.is_agent_name(agent) else None,
            replied_peer=replied_peer,
        )
