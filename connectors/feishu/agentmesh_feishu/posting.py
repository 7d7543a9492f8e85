"""All that the bot shows: posts, files, cards with buttons, and drafts."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import attrs
from anyio import to_thread

from agentmesh.connector import Attachment, Context, Kind, Origin, Outbound, Progress
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.pacing import Clock
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.styled import Styled
from agentmesh_feishu import markup
from agentmesh_feishu.api import MESSAGES, Api, Json, Refusal

# A message takes 20 edits, and the last is the answer's. With growing pauses the others last 4 minutes.
_DRAFT_EDITS, _PAUSE_GROWTH = 19, 1.25
_MESSAGE_ID = re.compile(r"om_[\w-]+", re.ASCII)


class Card(NamedTuple):
    """A posted message with buttons."""

    text: str
    chat: str
    group: str | None
    thread: str | None
    id: str


@attrs.define
class _Direct:
    """What a direct chat's drafts depend on."""

    #: The id of the bot's last message there.
    last: str = ""
    next_edit: float = 0.0


def _uuid(*traits: object) -> str:
    """For an hour, Feishu drops a message whose uuid it has seen."""
    return uuid.uuid5(uuid.NAMESPACE_OID, repr(traits)).hex


def _body(type: str, content: Json) -> Json:
    return {"msg_type": type, "content": markup.dumped(content)}


def _parts(message: Outbound) -> list[Part]:
    head, parts = label(message), parts_of(message, markup.ROOM)
    if head.text and parts and isinstance(parts[0], Attachment):
        # A file has no caption that could name its author.
        parts.insert(0, head)
    pieces = (markup.fitted(part, head) if isinstance(part, Styled) else [part] for part in parts)
    return [piece for each in pieces for piece in each]


class Poster:
    """The bot's voice. It is also the ``Board`` of its questions and the ``Editor`` of its drafts."""

    def __init__(self, api: Api, context: Context, clock: Clock) -> None:
        self._api = api
        self._context = context
        self._clock = clock
        self._directs: dict[str, _Direct] = {}

    async def tell(self, notice: Outbound) -> None:
        await self.deliver(notice, None, lambda: None)

    async def deliver(self, message: Outbound, draft: Any, discard: Callable[[], None]) -> None:
        """The draft becomes the first part. Where it can't, ``discard`` is called."""
        origin, is_draft_used = message.origin, False

        async def post(number: int, part: Part, buttons: Mapping[str, str]) -> None:
            nonlocal is_draft_used
            # A file that is tried again is no repeat of the excuse that took its place.
            key = _uuid(message.id, number, isinstance(part, Attachment))
            if isinstance(part, Attachment):
                await self._post(origin, _body(*await self._api.upload(origin.chat, part)), key)
            elif buttons:
                await self._post_card(origin, part.plain().text, buttons, key)
            elif number == 0 and draft and await self._finish(origin, draft[0], part):
                is_draft_used = True
            else:
                is_answer = number == 0 and message.kind in (Kind.REPLY, Kind.NOTICE)
                await self._post(origin, _body("post", markup.post(part)), key, is_answer=is_answer)

        try:
            await send_parts(self._context, message, await to_thread.run_sync(_parts, message), post)
        finally:
            if not is_draft_used:
                discard()

    async def _post(
        self, origin: Origin, body: Json, key: str, *, is_answer: bool = False, is_draft: bool = False
    ) -> str:
        """Returns the new message's id."""
        chat, body = origin.chat, body | {"uuid": key}
        replied = origin.thread or (origin.message_id if is_answer and origin.group else None)
        if replied and _MESSAGE_ID.fullmatch(replied):
            # That message may have been recalled.
            with suppress(Refusal):
                reply = body | {"reply_in_thread": bool(origin.thread)}
                posted = await self._api.call(chat, "POST", f"{MESSAGES}/{replied}/reply", json=reply)
                return str(posted["message_id"])
        query = {"receive_id_type": "chat_id" if chat.startswith("oc_") else "open_id"}
        attempt = partial(self._api.request, "POST", MESSAGES, params=query, json=body | {"receive_id": chat})
        if is_draft:
            answer = await self._api.calls.once(chat, partial(attempt, timeout=5))
        else:
            answer = await self._api.calls.patiently(chat, attempt)
        id = str(answer["data"]["message_id"])
        if origin.group is None:
            self._directs[chat] = _Direct(last=id)
        return id

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> Card:
        id = await self._post(origin, _body("interactive", markup.card(text, buttons)), uuid.uuid4().hex)
        return Card(text, origin.chat, origin.group, origin.thread, id)

    async def _post_card(self, origin: Origin, text: str, buttons: Mapping[str, str], key: str) -> None:
        """A question's buttons outlive the process, and so must what their press needs."""
        kept = {"text": text, "chat": origin.chat, "group": origin.group, "thread": origin.thread}
        await self._context.store.put(f"card:{key}", kept, expires=True)
        await self._post(origin, _body("interactive", markup.card(text, buttons, key)), key)

    async def close(self, posted: Card, verdict: str) -> None:
        content = markup.dumped(markup.card(f"{posted.text}\n\n{verdict}", {}))
        await self._api.call(posted.chat, "PATCH", f"{MESSAGES}/{posted.id}", json={"content": content})

    def takes_drafts(self, origin: Origin) -> bool:
        # Other bots in a group get no edits, so they would take the first words for the answer.
        return origin.group is None and origin.thread is None

    def has_spare(self, origin: Origin) -> bool:
        is_due = self._direct(origin).next_edit <= self._clock.now()
        return is_due and self._api.calls.budget.has_spare(origin.chat)

    async def show_typing(self, origin: Origin) -> None:
        """Feishu has no such sign."""

    async def show_draft(self, progress: Progress, text: Styled, posted: Any) -> Any:
        """``posted`` is the draft's id, and how often it was edited."""
        origin, direct = progress.origin, self._direct(progress.origin)
        body = _body("post", markup.post(markup.fitted(text, Styled())[-1]))
        if posted is None:
            return await self._post(origin, body, _uuid(progress.turn, direct.last), is_draft=True), 0
        id, edits = posted
        if edits < _DRAFT_EDITS:
            direct.next_edit = self._clock.now() + _PAUSE_GROWTH**edits
            edit = partial(self._api.request, "PUT", f"{MESSAGES}/{id}", json=body, timeout=5)
            await self._api.calls.once(origin.chat, edit)
        return id, edits + 1

    async def remove(self, origin: Origin, posted: Any) -> None:
        await self._api.call(origin.chat, "DELETE", f"{MESSAGES}/{posted[0]}")

    async def _finish(self, origin: Origin, draft: str, text: Styled) -> bool:
        """A recall would leave a note in the chat. But an answer must not appear above a later message."""
        direct = self._direct(origin)
        direct.next_edit = 0.0
        if direct.last == draft:
            with suppress(Refusal):
                body = _body("post", markup.post(text))
                await self._api.call(origin.chat, "PUT", f"{MESSAGES}/{draft}", json=body)
                return True
        return False

    def _direct(self, origin: Origin) -> _Direct:
        return self._directs.get(origin.chat) or _Direct()
