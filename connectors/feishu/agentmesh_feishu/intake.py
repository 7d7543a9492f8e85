"""Takes events into the mesh and only then acknowledges them. After a break, it reads what was missed."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import attrs

from agentmesh.connector import Context, Inbound, Inbox
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.events import is_credible, skipping
from agentmesh.kit.gate import Gate
from agentmesh.kit.questions import Questions, choice_of
from agentmesh_feishu.api import MESSAGES, Api, Json, Refusal, an_id
from agentmesh_feishu.content import Message
from agentmesh_feishu.posting import Card
from agentmesh_feishu.reader import Reader

#: Acknowledges an event, with a toast or "".
_Confirm = Callable[[str], Awaitable[None]]


@attrs.frozen(kw_only=True)
class Intake:
    """The events on their way in. A group's lane and bookmark go by its id, a direct chat's by its person."""

    _api: Api
    _context: Context
    _inbox: Inbox
    _groups: Sequence[str]
    _gate: Gate
    _reader: Reader
    _lanes: Lanes
    _hearing: Hearing
    _questions: Questions
    #: The mesh drops repeats too, but only after their files were fetched again.
    _latest: deque[str] = attrs.Factory(lambda: deque(maxlen=1000))

    async def handle(self, data: bytes, confirm: _Confirm) -> None:
        with skipping(self._context.log):
            whole = json.loads(data)
            header, event = whole["header"], whole["event"]
            if header["event_type"] == "im.message.receive_v1":
                message = Message.from_event(event)
                group = None if event["message"]["chat_type"] == "p2p" else message.chat
                await self._lanes.add(
                    group or message.sender, partial(self._receive, message, group, confirm)
                )
                return
            if header["event_type"] == "card.action.trigger":
                # A press has 3 seconds, so it must not wait behind a download.
                lane = ("presses", an_id(event["operator"]["open_id"]))
                await self._lanes.add(lane, partial(self._press, an_id(header["event_id"]), event, confirm))
                return
        # Or it would come again and again.
        await confirm("")

    async def catch_up(self) -> None:
        """Queues each chat's unread messages ahead of its new ones."""
        for group in self._groups:
            await self._lanes.add(group, partial(self._read_history, group, group))
        for person in self._gate.people:
            await self._lanes.add(person, partial(self._read_history, person, None))

    async def _receive(self, message: Message, group: str | None, confirm: _Confirm) -> None:
        await self._take(message, group)
        await confirm("")

    async def _take(self, message: Message, group: str | None) -> None:
        if message.id in self._latest or self._reader.is_us(message.sender):
            return
        if await self._gate.hears(message.sender, message.content, bot=message.is_from_bot, group=group):
            with skipping(self._context.log):
                inbound, quoted = await self._reader.read(message, group)
                await self._hearing.submit(inbound, message.files(), quoted)
                await self._reader.note_stored(inbound)
        elif (group or message.sender) not in (*self._groups, *self._inbox.guests()):
            return
        if is_credible(message.milliseconds // 1000):
            await self._move_bookmark(group or message.sender, message.chat, message.milliseconds)
        self._latest.append(message.id)

    async def _move_bookmark(self, lane: str, chat: str, milliseconds: int) -> None:
        _, earlier = await self._context.store.get(f"read:{lane}") or (chat, 0)
        await self._context.store.put(f"read:{lane}", [chat, max(earlier, milliseconds)])

    async def _read_history(self, lane: str, group: str | None) -> None:
        if not (bookmark := await self._context.store.get(f"read:{lane}")):
            # What a group said before counts as read. A direct chat has no id until its first message.
            if group:
                await self._move_bookmark(lane, group, int(time.time() * 1000))
            return
        chat, read = bookmark
        query = {"container_id_type": "chat", "container_id": chat, "start_time": read // 1000}
        while True:
            try:
                page = await self._api.read(chat, MESSAGES, **query, page_size=50, with_sender_name=True)
            except Refusal as refusal:
                self._gate.refuse(f"Chat {chat} is not caught up on. {refusal}")
                return
            for given in page.get("items") or ():
                with skipping(self._context.log):
                    # Here a bot has another id than in its event, so the two would not be known as one.
                    is_said = given["sender"]["sender_type"] == "user" and not given.get("deleted")
                    if is_said and int(given["create_time"]) > read:
                        await self._take(Message.from_api(given), group)
            if not page.get("has_more"):
                return
            query["page_token"] = page["page_token"]

    async def _press(self, id: str, event: Json, confirm: _Confirm) -> None:
        with skipping(self._context.log):
            person, value = event["operator"]["open_id"], event["action"]["value"]
            choice = choice_of(value["choice"]) if self._gate.admits(person) else None
            if choice is None:
                self._questions.press(value["choice"], person, confirm)
                return
            # A press tells neither the card's words nor its thread.
            if kept := await self._context.store.get(f"card:{an_id(value['card'])}"):
                card = Card(**kept, id=an_id(event["context"]["open_message_id"]))
                press = Inbound(
                    text="",
                    peer=person,
                    group=card.group,
                    thread=card.thread,
                    id=id,
                    message_id=card.id,
                    answers=choice[0],
                    option=choice[1],
                )
                await self._questions.answer(self._inbox, press, card, confirm)
                return
        await confirm("This question is closed.")
