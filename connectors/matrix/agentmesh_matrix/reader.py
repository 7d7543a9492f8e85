"""Turns a room's events into what the mesh takes."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress

import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import BusError, ConnectorError, Inbound, Inbox, Kind, Origin, Outbound, Unavailable
from agentmesh.kit.bots.choices import Choices
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.downloads import File
from agentmesh.kit.events import skipping
from agentmesh.kit.gate import Gate
from agentmesh.kit.parts import author
from agentmesh_matrix.api import Json, Refusal
from agentmesh_matrix.bot import Bot, message_id
from agentmesh_matrix.content import as_edited, files_of, request_in, thread_of, without_nulls, words_of
from agentmesh_matrix.posting import Delivery
from agentmesh_matrix.visits import Visits

ENCRYPTED = "is encrypted, so the bot can't read it."
ENCRYPTED_CURE = "Encryption can't be turned off in a room: make a new one without it, and invite the bot."

_EVENT_ID = re.compile(r"\$[!-~]{1,254}")


@attrs.frozen(kw_only=True)
class Reader:
    """The reader of a bot's events, which also decides whose are heard."""

    _bot: Bot
    _inbox: Inbox
    _gate: Gate
    _allow_bots: Collection[str]
    _choices: Choices
    _hearing: Hearing
    _tasks: TaskGroup
    visits: Visits

    async def consider(self, room: str, invitation: Json) -> None:
        """Accepts an invitation to one of the groups, from someone who is heard, or who may have a code."""
        events = invitation["invite_state"]["events"]
        ours = [e for e in events if (e["type"], e["state_key"]) == ("m.room.member", self._bot.id)]
        inviter = ours[-1]["sender"]
        if room not in self._bot.groups and self._may_have_code(inviter):
            await self.visits.begin(inviter, room)
        elif room in self._bot.groups or self._admits(inviter):
            await self._bot.join(room)

    def senders(self) -> Json:
        """The part of a filter that leaves out those whose messages can't matter."""
        heard = [self._bot.id, *self._gate.people, *self._allow_bots]
        return {} if self._inbox.expects_guests() else {"senders": heard}

    async def read(self, room: str, event: Json) -> None:
        """Returns once the mesh has the message, if it is one to be heard."""
        sender, is_group = event["sender"], room in self._bot.groups
        if is_group and sender != self._bot.id and sender in self._inbox.own_ids():
            self._choices.overhear(event["content"].get("body", ""), room, thread_of(event["content"]))
        if event["type"] not in ("m.room.message", "m.room.encrypted"):
            return
        may_have_code = self._may_have_code(sender)
        if not (may_have_code or self._admits(sender)):
            return
        if not is_group and await self._bot.others_in(room) - {sender}:
            # With more people in it, it is a group that is not listed, and the gate logs that.
            await self._gate.hears(sender, "", group=room)
        elif event["type"] == "m.room.encrypted":
            self._gate.refuse(f"Room {room!r} {ENCRYPTED} {ENCRYPTED_CURE}")
            self._tasks.start_soon(self._tell_of_encryption, room)
        elif may_have_code:
            # A notice is a bot's.
            text = "" if event["content"].get("msgtype") == "m.notice" else event["content"].get("body", "")
            asked, name = message_id(room, event["event_id"]), await self._bot.name_of(sender, room)
            await self._gate.hears(
                sender, text, name=name, group=room if is_group else None, message_id=asked
            )
        else:
            await self._submit(room, event, is_group)

    def _may_have_code(self, sender: str) -> bool:
        known = (self._bot.id, *self._gate.people, *self._allow_bots, *self._inbox.own_ids())
        return self._inbox.expects_guests() and sender not in known

    def _admits(self, sender: str) -> bool:
        return sender != self._bot.id and self._gate.admits(sender, bot=sender in self._allow_bots)

    async def _submit(self, room: str, event: Json, is_group: bool) -> None:
        sender, content, our_bots = event["sender"], without_nulls(event["content"]), self._inbox.own_ids()
        relation, is_bot = content.get("m.relates_to", {}), sender in self._allow_bots
        # The protocol forbids answering a notice.
        if content.get("msgtype") in (None, "m.notice") or relation.get("rel_type") == "m.replace":
            return
        replied = await self._replied_to(room, relation)
        replied_peer, (quoted, quoted_files) = replied.get("sender"), self._quotation(replied)
        inbound = Inbound(
            text=request_in(content, our_bots, replied_peer),
            quoted=quoted,
            peer=sender,
            name=await self._bot.name_of(sender, room),
            group=room if is_group else None,
            thread=thread_of(content),
            id=event["event_id"],
            shared_id=is_group,
            message_id=message_id(room, event["event_id"]),
            sent=event["origin_server_ts"] / 1000,
            bot=is_bot,
            replied_agent=author(quoted) if replied_peer in our_bots else None,
            replied_peer=replied_peer,
        )
        if not is_group:
            await self._bot.note_direct(sender, room)
        if not self._choices.take(inbound):
            await self._hearing.submit(inbound, files_of(content), quoted_files)

    def _quotation(self, replied: Json) -> tuple[str, list[File]]:
        """Anyone may have written it, so a malformed one must not cost the reply."""
        if replied:
            with skipping(self._bot.context.log):
                content = as_edited(replied)
                return words_of(content), files_of(content)
        return "", []

    async def _replied_to(self, room: str, relation: Json) -> Json:
        """Each message of a thread seems to reply to the one before. Only the first really does."""
        target = relation.get("m.in_reply_to", {}).get("event_id", "")
        is_real = not relation.get("is_falling_back") or target == relation.get("event_id")
        if is_real and _EVENT_ID.fullmatch(target):
            with suppress(Refusal):
                return await self._bot.api.get("rooms", room, "event", target)
        return {}

    async def _tell_of_encryption(self, room: str) -> None:
        """Its id is the room's, so the room gets it once, and again only after ``retention``."""
        text, origin = f"This room {ENCRYPTED} {ENCRYPTED_CURE}", Origin(peer=room)
        notice = Outbound(
            id=f"encrypted:{room}", chain="", kind=Kind.NOTICE, sender="mesh", text=text, origin=origin
        )
        try:
            await Delivery(self._bot, notice).run(room)
        except (BusError, ConnectorError, Unavailable) as error:
            self._bot.context.log.warning("Could not tell room %r that it is encrypted. %s", room, error)
