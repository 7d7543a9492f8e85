"""Turns Discord's messages into what the mesh takes."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

import attrs

from agentmesh.connector import Inbound, Inbox
from agentmesh.kit.downloads import File
from agentmesh.kit.parts import author
from agentmesh.kit.styled import encodable
from agentmesh_discord.api import Json
from agentmesh_discord.bot import Bot, Place, handle_of, snowflake
from agentmesh_discord.markup import unmarked

_EPOCH_MS = 1_420_070_400_000
# Code comes first, since a mention in it is none.
_MENTION = re.compile(r"```.*?```|`[^`]+`|<@[!&]?(\d+)>", re.DOTALL)


def id_at(seconds: float) -> int:
    """Ids begin with the time at which they were made."""
    return (int(seconds * 1000) - _EPOCH_MS) << 22


def time_of(id: str) -> float:
    return ((int(id) >> 22) + _EPOCH_MS) / 1000


def name_of(user: Json) -> str:
    return encodable(user.get("global_name") or user["username"])


def files_of(message: Json) -> list[File]:
    def file(given: Json) -> File:
        # Where Discord has changed a name, the title is what it was, less its suffix.
        name = (
            given["title"] + PurePosixPath(given["filename"]).suffix
            if given.get("title")
            else given["filename"]
        )
        media_type = given.get("content_type", "").partition(";")[0]
        return File(given["url"], encodable(name), media_type, int(given["size"]))

    return [file(given) for each in (message, *_forwarded(message)) for given in each.get("attachments", ())]


def _forwarded(message: Json) -> list[Json]:
    return [snapshot["message"] for snapshot in message.get("message_snapshots") or ()]


@attrs.frozen
class Reader:
    """The reader of a bot's messages."""

    _bot: Bot
    _inbox: Inbox

    def sender_of(self, message: Json) -> str:
        """What one of our bots posted by webhook counts as that bot's."""
        application = message.get("application_id") if "webhook_id" in message else None
        if application == self._bot.application:
            return self._bot.id
        return snowflake(application if application in self._inbox.own_ids() else message["author"]["id"])

    def is_ours(self, message: Json) -> bool:
        return self.sender_of(message) in {self._bot.id, *self._inbox.own_ids()}

    async def read(self, message: Json, place: Place) -> Inbound:
        sender, replied = message["author"], message.get("referenced_message")
        roles = {
            role: self._bot.handle
            for role in message.get("mention_roles", ())
            if place.guild and await self._bot.bot_with_role(place.guild, role) == self._bot.id
        }
        inbound = Inbound(
            text=_text_of(message, roles),
            quoted="\n".join(filter(None, (_text_of(each, {}) for each in _forwarded(message)))),
            peer=sender["id"],
            name=name_of(sender),
            group=place.group,
            thread=place.thread,
            id=message["id"],
            shared_id=place.group is not None,
            sent=time_of(message["id"]),
            bot=bool(sender.get("bot")),
        )
        return self._replying(inbound, replied) if replied else inbound

    def _replying(self, inbound: Inbound, replied: Json) -> Inbound:
        words, agent = _text_of(replied, {}), None
        if self.is_ours(replied):
            words = unmarked(words)
            agent = replied["author"]["username"] if "webhook_id" in replied else author(words)
        inbound = attrs.evolve(inbound, quoted=f"{name_of(replied['author'])}: {words}")
        # A bot that replies to all that we post must not be taken to be calling.
        if inbound.bot:
            return inbound
        return attrs.evolve(inbound, replied_agent=agent, replied_peer=self.sender_of(replied))


def _text_of(message: Json, roles: dict[str, str]) -> str:
    handles = roles | {user["id"]: handle_of(user) for user in message.get("mentions", ())}
    text = _MENTION.sub(
        lambda found: f"@{handles[found[1]]}" if found[1] in handles else found[0], message["content"]
    )
    stickers = (f"[sticker {sticker['name']}]" for sticker in message.get("sticker_items", ()))
    return encodable(" ".join(filter(None, (text, *stickers))))
