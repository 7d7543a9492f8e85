"""Who is allowed on each channel, beyond mesh.toml: invitations, and those who have used one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Literal

import attrs

from agentmesh import values
from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import token
from agentmesh.bus.records.table import Table
from agentmesh.chains.admission import clean
from agentmesh.control.stops import Stops
from agentmesh.errors import UsageError, nearest
from agentmesh.routing.directory import ChannelCard
from agentmesh.routing.text.codes import hash_in, new_code

#: Of one channel, people and open invitations together. They share a record, which must stay small.
MOST_GUESTS = 200
LONGEST_NAME = 64

_DAY = 86400.0
_LONGEST_TERM = 30 * _DAY
_ID_LENGTH = 8
_TIME_TO_CONFIRM = 5.0


@attrs.frozen(kw_only=True)
class Invitation:
    """A code that nobody has used."""

    name: str = ""
    made: float
    expires: float


@attrs.frozen(kw_only=True)
class Guest:
    """A person who has used a code."""

    name: str = ""
    since: float
    #: Its hash, by which their message is known if it is delivered again.
    code: str


@attrs.frozen(kw_only=True)
class GuestList:
    """One channel's. It is one record, so that one write both uses a code up and lets its sender in."""

    channel: str
    #: By the hash of the code.
    invitations: dict[str, Invitation] = attrs.Factory(dict)
    #: By the platform's id.
    guests: dict[str, Guest] = attrs.Factory(dict)

    @property
    def open(self) -> dict[str, Invitation]:
        now = time.time()
        return {code: each for code, each in self.invitations.items() if each.expires > now}


@attrs.frozen
class Reread:
    """Asks the node that runs a channel to read its guest list again, and says that it has."""


@attrs.frozen(kw_only=True)
class Person:
    """Someone who is allowed on a channel, or an open invitation to it."""

    channel: str
    #: The platform's id of a person, or the id of an invitation, which is not its code.
    id: str
    #: ``allow`` is mesh.toml's.
    status: Literal["allow", "joined", "invited"]
    name: str = ""
    #: When they joined, or were invited.
    since: float | None = None
    expires: float | None = None


def guest_lists(bus: Bus) -> Table[GuestList]:
    return bus.durable("guests", GuestList)


def key_of(card: ChannelCard) -> str:
    """With the platform, since an id would mean somebody else if the name were given to another."""
    return f"{token(card.channel)}.{token(card.name)}"


class People:
    """Invites, lists and removes the people of the mesh's channels. An agent can do none of it."""

    def __init__(self, bus: Bus, stops: Stops, require_person: Callable[[str], None]) -> None:
        self._bus = bus
        self._stops = stops
        self._require_person = require_person
        self._lists = guest_lists(bus)

    async def invite(self, channel: str, *, name: str = "", expires: float | str = _DAY) -> str:
        """Returns a code that allows the first person who sends it to the channel's bot."""
        self._require_person("invite people")
        card, term = await self._card(channel), _term(expires)
        if not card.invitations:
            able = sorted(
                name for name, each in self._bus.roster.directory.channels.items() if each.invitations
            )
            raise UsageError(
                f"{channel} can't take invitations: its connector has none, or is of an older release. "
                + (f"These can: {', '.join(able)}." if able else "A chat such as Telegram can.")
            )
        if len(name) > LONGEST_NAME:
            raise UsageError(f"The name is longer than {LONGEST_NAME} characters.")
        code, now = new_code(), time.time()
        added = {str(hash_in(code)): Invitation(name=clean(name).strip(), made=now, expires=now + term)}

        async def with_it(known: GuestList | None) -> GuestList:
            known = known or GuestList(channel=channel)
            if len(known.open) + len(known.guests) >= MOST_GUESTS:
                raise UsageError(
                    f"{channel} has {MOST_GUESTS} invited people and open invitations, which is the most. "
                    "Remove some, or move them to `allow`."
                )
            return attrs.evolve(known, invitations=known.open | added)

        await self._lists.change(key_of(card), with_it)
        await self._tell_its_node(key_of(card))
        return code

    async def list(self, channel: str | None = None) -> list[Person]:
        """By channel: those in ``allow``, those who have joined, and the open invitations."""
        self._require_person("list people")
        await self._bus.roster.refresh()
        found = [
            Person(channel=card.name, id=id, status="allow")
            for card in self._bus.roster.directory.channels.values()
            for id in card.allow
        ]
        for known in (await self._stored()).values():
            found += [
                Person(channel=known.channel, id=id, status="joined", name=guest.name, since=guest.since)
                for id, guest in known.guests.items()
            ]
            found += [
                Person(
                    channel=known.channel,
                    id=code[:_ID_LENGTH],
                    status="invited",
                    name=each.name,
                    since=each.made,
                    expires=each.expires,
                )
                for code, each in known.open.items()
            ]
        if channel is not None and not (found := [each for each in found if each.channel == channel]):
            await self._card(channel)
        return sorted(found, key=lambda person: person.channel)

    async def remove(self, channel: str, id: int | str) -> int:
        """Removes a person and stops their chains, or revokes an invitation. Returns how many chains."""
        self._require_person("remove people")
        id = str(id).strip()
        id = (hash_in(id) or "")[:_ID_LENGTH] or id
        statuses = {person.status for person in await self.list(channel) if person.id == id}
        if "allow" in statuses:
            raise UsageError(
                f"{id} is in {channel}'s `allow`. Take it out of mesh.toml and run `agentmesh reload`"
                + (
                    "; then remove it here, since they have used an invitation too."
                    if len(statuses) > 1
                    else "."
                )
            )
        if not statuses:
            raise UsageError(
                f"{channel} has no person and no open invitation with that id. `agentmesh people` lists them."
            )
        gone = {id} if "joined" in statuses else set()

        async def without(known: GuestList | None) -> GuestList | None:
            if known is None:
                return None
            # The invitation may have been used since it was looked up.
            gone.update(peer for peer, guest in known.guests.items() if guest.code[:_ID_LENGTH] == id)
            return attrs.evolve(
                known,
                guests={peer: guest for peer, guest in known.guests.items() if peer not in gone},
                invitations={code: each for code, each in known.open.items() if code[:_ID_LENGTH] != id},
            )

        for key, known in (await self._stored()).items():
            if known.channel == channel:
                await self._lists.change(key, without)
                await self._tell_its_node(key)
        # Last, when they can begin no more.
        return await self._stops.begun_by(channel, gone) if gone else 0

    async def _stored(self) -> dict[str, GuestList]:
        return {key: known async for key, known in self._lists.items()}

    async def _card(self, channel: str) -> ChannelCard:
        await self._bus.roster.refresh()
        cards = self._bus.roster.directory.channels
        if channel not in cards:
            raise UsageError(f"No channel named {channel[:80]!r} has run. {nearest(channel[:80], cards)}")
        return cards[channel]

    async def _tell_its_node(self, key: str) -> None:
        """One that is cut off reads the list when it is back, and one that takes over when it starts."""
        await self._bus.signals.ask(f"guests.{key}", Reread(), Reread, timeout=_TIME_TO_CONFIRM)


def _term(expires: float | str) -> float:
    try:
        seconds = values.seconds(expires)
    except ValueError as error:
        raise UsageError(f"expires: {error}.") from None
    if not 0 < seconds <= _LONGEST_TERM:
        raise UsageError("An invitation lasts for more than no time, and for at most 30 days.")
    return seconds
