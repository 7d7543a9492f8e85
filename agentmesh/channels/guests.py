"""A running channel's guests, and the codes that strangers send it."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.records.codec import Unreadable
from agentmesh.control.people import LONGEST_NAME, Guest, GuestList, Reread, guest_lists, key_of
from agentmesh.envelope import MAX_ID_LENGTH, Origin
from agentmesh.errors import BusError
from agentmesh.routing.directory import ChannelCard
from agentmesh.tasks import Flag, background

WELCOME = "You are allowed now. Write to me, or send /help."
WRONG = "That code is wrong, used or expired. Check it, or ask for a new one."
TOO_MANY = "That code is wrong too. Wait ten minutes before you try again."
NOT_NEEDED = "You are allowed already, so the code was not used. No agent got this message."

_REREAD_EVERY = 30
_WINDOW = 600
_TRIES_OF_ONE = 5
_ANSWERS_TO_ALL = 30
_SENDERS_KEPT = 4096


class Tries:
    """The wrong codes of the last ten minutes. A sender's own can lock them out, and nobody else's can."""

    def __init__(self) -> None:
        #: By sender, when the first came, and their hashes.
        self._wrong: dict[str, tuple[float, set[str]]] = {}
        self._answered: deque[float] = deque(maxlen=_ANSWERS_TO_ALL)

    def are_used_up(self, sender: str) -> bool:
        return len(self._of(sender)[1]) >= _TRIES_OF_ONE

    def note(self, sender: str, code: str) -> bool:
        """Whether it is to be answered. A crowd must not use up what the platform lets the bot post."""
        now, (began, codes) = time.time(), self._of(sender)
        if code in codes:
            return False
        self._wrong[sender] = began, codes | {code}
        if len(self._wrong) > _SENDERS_KEPT:
            del self._wrong[next(iter(self._wrong))]
        if len(self._answered) == _ANSWERS_TO_ALL and now - self._answered[0] < _WINDOW:
            return False
        self._answered.append(now)
        return True

    def _of(self, sender: str) -> tuple[float, set[str]]:
        now = time.time()
        tries = self._wrong.get(sender)
        return tries if tries and now - tries[0] < _WINDOW else (now, set())


class Guests:
    """One channel's guest list. It is stored, and also kept here, so that a message needs no read."""

    def __init__(self, bus: Bus, card: ChannelCard, log: logging.Logger) -> None:
        self._bus = bus
        self._card = card
        self._log = log
        self._lists, self._key = guest_lists(bus), key_of(card)
        self._known = GuestList(channel=card.name)
        #: Reads may overtake each other. The one that began last counts.
        self._reads = self._applied = 0
        self._removed: set[str] = set()
        self._tries = Tries()

    @property
    def ids(self) -> Collection[str]:
        return self._known.guests.keys()

    @property
    def are_expected(self) -> bool:
        return bool(self._known.open)

    def was_removed(self, peer: str) -> bool:
        """For a message that had passed the gate by then."""
        return peer in self._removed and peer not in self.ids and peer not in self._card.allow

    def came_by(self, peer: str, code: str) -> bool:
        return peer in self.ids and self._known.guests[peer].code == code

    @asynccontextmanager
    async def kept_current(self) -> AsyncIterator[None]:
        if not self._card.invitations:
            yield
            return
        stale = Flag()

        async def reread(asked: Reread) -> Reread:
            await self._read()
            return asked

        async def follow() -> None:
            while True:
                await stale.wait(_REREAD_EVERY)
                with suppress(BusError):
                    await self._read()

        self._bus.wire.on_reconnect.append(stale.set)
        try:
            async with (
                self._bus.signals.serve([f"guests.{self._key}"], Reread, reread),
                background() as tasks,
            ):
                await self._read()
                tasks.start_soon(follow)
                yield
        finally:
            self._bus.wire.on_reconnect.remove(stale.set)

    async def redeem(self, origin: Origin, code: str) -> str | None:
        """Takes the hash of a stranger's code, and returns what to tell them. A wrong one needs no read."""
        peer = origin.peer
        if len(peer) > MAX_ID_LENGTH or self._tries.are_used_up(peer):
            return None

        async def let_in(known: GuestList | None) -> GuestList | None:
            if known is None or peer in known.guests or code not in (still_open := known.open):
                return None
            name = still_open.pop(code).name or origin.name[:LONGEST_NAME]
            guest = Guest(name=name, since=time.time(), code=code)
            return attrs.evolve(known, invitations=still_open, guests=known.guests | {peer: guest})

        if code in self._known.open:
            await self._lists.change(self._key, let_in)
            await self._read()
        if self.came_by(peer, code):
            self._log.info("User %r used an invitation, and is allowed from now on.", peer)
            return WELCOME
        # In a group, it may be the right code for another of our bots.
        if not self._tries.note(peer, code) or origin.group is not None:
            return None
        self._log.warning("User %r sent an invitation code that is wrong, used or expired.", peer)
        return TOO_MANY if self._tries.are_used_up(peer) else WRONG

    async def _read(self) -> None:
        self._reads += 1
        read = self._reads
        try:
            known = await self._lists.get(self._key)
        except Unreadable as error:
            self._log.warning("The invited people can't be read, so only `allow` is heard. %s", error)
            known = None
        if read > self._applied:
            before, self._applied = self.ids, read
            self._known = known or GuestList(channel=self._card.name)
            self._removed.update(set(before) - set(self.ids))
