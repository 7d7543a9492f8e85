"""Takes messages, slash commands and presses into the mesh, and confirms each once it is stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import attrs

from agentmesh.connector import COMMANDS, Inbound, Inbox, Origin
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.events import skipping
from agentmesh.kit.gate import Gate
from agentmesh.kit.questions import Questions, choice_of
from agentmesh_slack.api import Json, Refusal
from agentmesh_slack.bot import Bot
from agentmesh_slack.history import History
from agentmesh_slack.markup import readable
from agentmesh_slack.posting import Poster
from agentmesh_slack.reader import Reader, files_of, group_of, thread_of

# The other subtypes tell of an edit, a new member and the like.
_SPOKEN = (None, "file_share", "thread_broadcast", "me_message", "bot_message")


@attrs.frozen(kw_only=True)
class Intake:
    """The envelopes on their way in. A direct chat goes by its person."""

    _bot: Bot
    _inbox: Inbox
    _groups: Sequence[str]
    _gate: Gate
    _history: History
    _lanes: Lanes
    _hearing: Hearing
    _questions: Questions
    _poster: Poster
    #: The mesh drops repeats too, but only after their files were fetched again.
    _taken: deque[tuple[str, str]] = attrs.field(init=False, factory=lambda: deque(maxlen=1000))

    async def queue(self, kind: str, payload: Json, confirm: Callable[[str], Awaitable[None]]) -> bool:
        """False if the envelope holds nothing for the mesh."""
        work: Callable[[], Awaitable[str | None]]
        # Commands and presses have lanes of their own: Slack gives them 3 seconds, and no second try.
        if kind == "slash_commands":
            lane, work = f"commands {payload['channel_id']}", partial(self._command, payload)
        elif kind == "interactive" and payload["type"] == "block_actions":
            lane, work = f"presses {payload['channel']['id']}", partial(self._press, payload)
        elif kind == "events_api" and self._is_news(message := payload["event"]):
            lane = group_of(message["channel"]) or self._bot.sender_of(message)
            work = partial(self._take, lane, message["channel"], message)
        else:
            return False

        async def job() -> None:
            answer = None
            with skipping(self._bot.context.log):
                answer = await work()
            await confirm(answer or "")

        await self._lanes.add(lane, job)
        return True

    async def catch_up(self) -> None:
        """Puts each chat's unread messages ahead of what the new connection brings."""
        directs = [Origin(peer=person) for person in self._gate.people]
        for origin in (*directs, *(Origin(peer=group, group=group) for group in self._groups)):
            await self._lanes.add(origin.chat, partial(self._read_back, origin))

    async def _read_back(self, origin: Origin) -> None:
        try:
            channel = await self._bot.channel_of(origin)
            unread = await self._history.unread(origin.chat, channel)
        except Refusal as refusal:
            if refusal.is_of_token:
                raise
            self._bot.context.log.warning("Chat %s is not caught up on. %s", origin.chat, refusal)
            return
        for message in unread:
            with skipping(self._bot.context.log):
                if self._is_news(message):
                    await self._take(origin.chat, channel, message)

    def _is_news(self, event: Json) -> bool:
        is_spoken = event["type"] in ("message", "app_mention") and event.get("subtype") in _SPOKEN
        return is_spoken and not Reader(self._bot, self._inbox).is_ours(event)

    async def _take(self, chat: str, channel: str, message: Json) -> None:
        key = (channel, message["ts"])
        if key not in self._taken:
            sender, is_bot = self._bot.sender_of(message), bool(message.get("bot_id"))
            if await self._hears(sender, channel, message.get("text", ""), bot=is_bot):
                inbound, quoted = await Reader(self._bot, self._inbox).read(channel, message)
                await self._hearing.submit(inbound, files_of(message), quoted)
            self._taken.append(key)
        if chat in self._groups or chat in self._gate.people:
            await self._history.advance(chat, message["ts"])

    async def _hears(self, sender: str, channel: str, text: str = "", *, bot: bool = False) -> bool:
        return await self._gate.hears(sender, text, bot=bot, group=group_of(channel))

    async def _command(self, payload: Json) -> str | None:
        """Slack keeps names such as /status for itself, so one command of any name carries them all."""
        user, channel = payload["user_id"], payload["channel_id"]
        if not await self._hears(user, channel):
            return "This bot does not hear you here."
        words = readable(payload["text"], {}).strip().removeprefix("/")
        if payload["command"][1:] in COMMANDS:
            words = f"{payload['command'][1:]} {words}".strip()
        elif not words or words.split()[0].lower() not in COMMANDS:
            words = "help"
        name = (await self._bot.person(user)).name
        await self._inbox.submit(
            Inbound(text=f"/{words}", peer=user, name=name, group=group_of(channel), id=payload["trigger_id"])
        )
        return None

    async def _press(self, payload: Json) -> None:
        user, channel, message = payload["user"]["id"], payload["channel"]["id"], payload["message"]
        action, thread = payload["actions"][0], thread_of(message)
        reply = partial(self._poster.whisper, channel, thread, user)
        choice = choice_of(action["value"])
        if choice is None or not await self._hears(user, channel):
            self._questions.press(action["value"], user, reply)
            return
        press = Inbound(
            text="",
            peer=user,
            group=group_of(channel),
            thread=thread,
            id=f"press:{action['action_ts']}",
            answers=choice[0],
            option=choice[1],
        )
        await self._questions.answer(self._inbox, press, message | {"channel": channel}, reply)
