"""Follows the homeserver's stream of events, from a mark that moves only past what the mesh has stored."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from agentmesh.connector import Unavailable
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.events import skipping
from agentmesh_matrix.api import Json, Refusal, path
from agentmesh_matrix.bot import Bot
from agentmesh_matrix.reader import Reader

_POLL_SECONDS = 30
_PAGE = 100
_TYPES = ["m.room.message", "m.room.encrypted", "m.room.member"]
_NOTHING = {"not_types": ["*"]}


def _filter(timeline: Json) -> str:
    room = {"timeline": timeline, "state": _NOTHING, "ephemeral": _NOTHING, "account_data": _NOTHING}
    return json.dumps({"room": room, "presence": _NOTHING, "account_data": _NOTHING})


class Sync:
    """One bot's place in the stream."""

    _since: str
    _invitations: Json

    def __init__(self, bot: Bot) -> None:
        self._bot = bot
        self._store, self._log = bot.context.store, bot.context.log
        self._key = f"since:{bot.id}"

    async def begin(self, *, afresh: bool = False) -> None:
        """The first start begins at the present. Each looks at all invitations: `allow` may have grown."""
        now = await self._look_at_invitations()
        if afresh or not (since := await self._store.get(self._key)):
            await self._store.put(self._key, since := now["next_batch"])
        self._since = since

    async def _look_at_invitations(self) -> Json:
        # For two minutes Synapse repeats its answer to a request, so no two may be alike.
        now = await self._bot.api.get("sync", filter=_filter({"not_types": ["*", secrets.token_hex(8)]}))
        self._invitations = now.get("rooms", {}).get("invite", {})
        return now

    async def follow(self, reader: Reader, lanes: Lanes, joins: Lanes, up: Callable[[], None]) -> None:
        """Until a request fails. Called again, it goes on where it was.

        ``joins`` holds no mark back: a room on a server that is down may never be joined.
        """
        # A short poll shows at once that an outage is over.
        seconds = 0
        while True:
            if await reader.visits.review():
                await self._look_at_invitations()
            while self._invitations:
                room, invitation = self._invitations.popitem()
                await joins.add(room, partial(reader.consider, room, invitation))
            batch = await self._poll(seconds)
            up()
            self._invitations = batch.get("rooms", {}).get("invite", {})
            for room, news in batch.get("rooms", {}).get("join", {}).items():
                await lanes.add(room, partial(self._read, reader, room, news, self._since))
            if batch["next_batch"] != self._since:
                self._since = batch["next_batch"]
                lanes.mark(partial(self._store.put, self._key, self._since))
            seconds = _POLL_SECONDS

    async def _poll(self, seconds: int) -> Json:
        query = {
            "since": self._since,
            "timeout": 1000 * seconds,
            "filter": _filter({"types": _TYPES, "limit": 20}),
        }
        try:
            return await self._bot.api.call("GET", path("sync"), params=query, patience=seconds + 60)
        except Refusal as refusal:
            if refusal.status != 400:
                raise
            await self.begin(afresh=True)
            self._log.warning("The bot's place is lost, so it goes on from the present. %s", refusal)
            raise Unavailable(str(refusal)) from None

    async def _read(self, reader: Reader, room: str, news: Json, since: str) -> None:
        timeline = news.get("timeline", {})
        try:
            is_cut = timeline.get("limited")
            missed = await self._gap(room, since, timeline["prev_batch"], reader.senders()) if is_cut else []
            for event in await self._without_history(room, [*missed, *timeline.get("events", ())]):
                with skipping(self._log):
                    await reader.read(room, event)
        except Refusal as refusal:
            self._log.warning("Skipped the news of room %r, which the bot may have left. %s", room, refusal)

    async def _gap(self, room: str, start: str, end: str, senders: Json) -> list[Json]:
        """What a batch had no room for."""
        events: list[Json] = []
        wanted = json.dumps({"types": _TYPES, **senders})
        while True:
            query: Json = {"dir": "f", "from": start, "to": end, "limit": _PAGE, "filter": wanted}
            page = await self._bot.api.get("rooms", room, "messages", **query)
            events += page["chunk"]
            if page.get("end", start) == start:
                return events
            start = page["end"]

    async def _without_history(self, room: str, events: list[Json]) -> list[Json]:
        """A room that was just joined comes with its past. Only what followed the invitation counts."""
        # Synapse can list a room as joined one batch before the join, so an invitation counts too.
        changes = [at for at, event in enumerate(events) if self._change_in(event) in ("invite", "join")]
        if not changes:
            return events
        joining, *later = events[changes[-1] :]
        if joining.get("unsigned", {}).get("prev_content", {}).get("membership") != "invite":
            return later
        # Half of the limit is for earlier events, which come newest first.
        around = await self._bot.api.get("rooms", room, "context", joining["event_id"], limit=2 * _PAGE)
        earlier = around.get("events_before", [])
        since_invited = [*takewhile(lambda event: self._change_in(event) != "invite", earlier)]
        return [*reversed(since_invited), *later]

    def _change_in(self, event: Json) -> object:
        """The bot's new membership, if the event changes it. A new display name is a "join" too."""
        match event:
            case {"state_key": self._bot.id, "type": "m.room.member", "content": {"membership": new}}:
                before = event.get("unsigned", {}).get("prev_content", {})
                return new if new != before.get("membership") else None
        return None
