"""Posts a message's parts as events."""

from __future__ import annotations

import hashlib
from functools import partial

import attrs
from anyio import to_thread

from agentmesh.connector import Attachment, Kind, Origin, Outbound
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.styled import Styled
from agentmesh_matrix.api import Api, Json, path
from agentmesh_matrix.bot import Bot, asked_in
from agentmesh_matrix.markup import ROOM, contents_of, edit_of, quiet


async def put_event(api: Api, room: str, key: str, content: Json, patience: float = 30) -> str:
    """The homeserver posts it once, however often it is given the same key. Returns the event's id."""
    transaction = hashlib.sha256(f"{room} {key}".encode()).hexdigest()[:32]
    where = path("rooms", room, "send", "m.room.message", transaction)
    return str((await api.call("PUT", where, json=quiet(content), patience=patience))["event_id"])


def placed(origin: Origin, room: str, *, as_reply: bool) -> Json:
    """The part of a content that puts it into its thread or, in a group, under its request."""
    asked, request = asked_in(origin)
    if origin.thread and asked in ("", room):
        thread = {"rel_type": "m.thread", "event_id": origin.thread, "is_falling_back": True}
        return {"m.relates_to": thread | {"m.in_reply_to": {"event_id": request or origin.thread}}}
    if as_reply and origin.group == asked:
        return {"m.relates_to": {"m.in_reply_to": {"event_id": request}}}
    return {}


@attrs.define
class Delivery:
    """One message on its way into a room."""

    _bot: Bot
    _message: Outbound
    _profile: Json = attrs.Factory(dict)
    #: The room and the id of a draft, until the first part has taken its place.
    draft: list[str] | None = None

    async def run(self, room: str) -> None:
        parts = await to_thread.run_sync(parts_of, self._message, ROOM)
        await send_parts(
            self._bot.context, self._message, parts, lambda number, part, _: self._post(room, number, part)
        )

    async def _post(self, room: str, number: int, part: Part) -> None:
        bot, message = self._bot, self._message
        is_answer = number == 0 and message.kind in (Kind.REPLY, Kind.NOTICE)
        contents = contents_of(part) if isinstance(part, Styled) else [await self._upload(room, part)]
        for index, content in enumerate(contents):
            # With the type, or the notice of a file that was too large would later pass for that file.
            key = f"{message.id} {number} {index} {content['msgtype']}"
            content |= self._profile
            if self.draft and self.draft[0] == room and isinstance(part, Styled) and not (number or index):
                # If no answer comes, the draft is removed. The next try must not pass for this edit.
                key, edit = f"{key} {self.draft[1]}", edit_of(self.draft[1], content)
                await bot.calls.patiently(room, partial(put_event, bot.api, room, key, edit))
                self.draft = None
            else:
                content |= placed(message.origin, room, as_reply=is_answer)
                await bot.calls.patiently(room, partial(put_event, bot.api, room, key, content))

    async def _upload(self, room: str, file: Attachment) -> Json:
        url = await self._bot.calls.patiently(room, partial(self._bot.api.upload, file))
        family = file.media_type.partition("/")[0]
        is_played = file.is_image or family in ("audio", "video")
        return {
            "msgtype": f"m.{family}" if is_played else "m.file",
            # A body that is not the name is a caption.
            "body": label(self._message).text.strip() or file.name,
            "filename": file.name,
            "url": url,
            "info": {"mimetype": file.media_type, "size": len(file.data)},
        }
