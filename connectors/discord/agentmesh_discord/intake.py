"""Takes the gateway's events into the mesh, and catches up when a session is new."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import attrs

from agentmesh.connector import COMMANDS, Inbound, Inbox, Origin, Unavailable
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.events import skipping
from agentmesh.kit.gate import Gate
from agentmesh.kit.questions import Questions, choice_of
from agentmesh.kit.styled import encodable
from agentmesh_discord.api import Json, Refusal
from agentmesh_discord.bot import Bot, Place, snowflake
from agentmesh_discord.history import History
from agentmesh_discord.posting import Poster
from agentmesh_discord.reader import Reader, files_of, name_of

# The other types tell of a pin, a new member and the like.
_SPOKEN = (0, 19)
_COMMAND, _PRESS = 2, 3


@attrs.frozen(kw_only=True)
class Intake:
    """The events on their way in. A server's channel is a chat, and a direct chat goes by its person."""

    _bot: Bot
    _inbox: Inbox
    _groups: Sequence[str]
    _gate: Gate
    _reader: Reader
    _history: History
    _lanes: Lanes
    _hearing: Hearing
    _questions: Questions
    _poster: Poster

    async def handle(self, name: str, event: Json) -> None:
        if name == "READY":
            await self._catch_up()
        elif name == "MESSAGE_CREATE" and not self._reader.is_ours(event):
            in_server, id = bool(event.get("guild_id")), snowflake(event["id"])
            chat = snowflake(event["channel_id"] if in_server else event["author"]["id"])
            await self._lanes.add(chat, partial(self._take, chat, in_server, event))
            self._lanes.mark(partial(self._history.save, id))
        elif name == "INTERACTION_CREATE" and event["type"] in (_COMMAND, _PRESS):
            # It has 3 seconds, so it must not wait behind a download.
            await self._lanes.add(("interactions", event["channel_id"]), partial(self._interact, event))

    async def _catch_up(self) -> None:
        """Queues each chat's unread messages ahead of its new ones."""
        guilds, channels = set(), [*self._groups]
        for group in self._groups:
            with self._unless_refused(f"Group {group} can't be read."):
                guilds.add((await self._bot.place_of(group)).guild)
        for guild in filter(None, guilds):
            with self._unless_refused(f"The threads of server {guild} are not caught up on."):
                active = await self._bot.api.call(guild, "GET", f"/guilds/{guild}/threads/active")
                channels += [each["id"] for each in active["threads"] if each["parent_id"] in self._groups]
        for channel in channels:
            await self._lanes.add(channel, partial(self._read_back, channel, in_server=True))
        for person in self._gate.people:
            await self._lanes.add(person, partial(self._read_back, person, in_server=False))
        self._lanes.mark(self._history.save)

    async def _read_back(self, chat: str, *, in_server: bool) -> None:
        with self._unless_refused(f"Chat {chat} is not caught up on."):
            channel = chat if in_server else await self._bot.channel_of(Origin(peer=chat))
            async for message in self._history.unread(chat, channel):
                with skipping(self._bot.context.log):
                    await self._take(chat, in_server, message)

    async def _take(self, chat: str, in_server: bool, message: Json) -> None:
        is_new = not self._history.was_fetched(chat, message["id"])
        if is_new and message["type"] in _SPOKEN and not self._reader.is_ours(message):
            with self._unless_refused(f"A message in chat {chat} was skipped."):
                place = await self._bot.place_of(chat) if in_server else Place()
                if await self._hears(message["author"], place, message.get("content", "")):
                    quoted = files_of(message.get("referenced_message") or {})
                    await self._hearing.submit(
                        await self._reader.read(message, place), files_of(message), quoted
                    )
        self._history.note(chat, message["id"])

    async def _hears(self, user: Json, place: Place, text: str = "") -> bool:
        id, is_bot = snowflake(user["id"]), bool(user.get("bot"))
        return await self._gate.hears(id, text, bot=is_bot, name=name_of(user), group=place.group)

    async def _interact(self, event: Json) -> None:
        user, data = event.get("user") or event["member"]["user"], event["data"]
        value, respond = data.get("custom_id", ""), partial(self._poster.respond, event)
        with self._unless_refused("A button or a command was not served."):
            place = (
                await self._bot.place_of(snowflake(event["channel_id"])) if "guild_id" in event else Place()
            )
            is_heard = await self._hears(user, place)
            inbound = Inbound(
                text="",
                peer=user["id"],
                name=name_of(user),
                group=place.group,
                thread=place.thread,
                id=f"interaction:{snowflake(event['id'])}",
            )
            if event["type"] == _COMMAND:
                text = " ".join([f"/{data['name']}", *(each["value"] for each in data.get("options", ()))])
                if is_heard := is_heard and data["name"] in COMMANDS:
                    await self._inbox.submit(attrs.evolve(inbound, text=encodable(text)))
                # By now the 3 seconds may be over, and another try would be later still.
                with suppress(Unavailable):
                    await respond(f"Got /{data['name']}." if is_heard else "This bot does not hear you here.")
            elif is_heard and (choice := choice_of(value)):
                press = attrs.evolve(inbound, answers=choice[0], option=choice[1])
                await self._questions.answer(self._inbox, press, event["message"], respond)
            else:
                self._questions.press(value, inbound.peer, respond)

    @contextmanager
    def _unless_refused(self, consequence: str) -> Iterator[None]:
        """One chat that the bot may not see must not stop the others."""
        try:
            yield
        except Refusal as refusal:
            if refusal.status == 401:
                raise
            self._bot.context.log.warning("%s %s", consequence, refusal)
