"""Serves one mailbox, in order, under a lock that the server's redelivery takes from a dead process.

A delivery is only a bell that says the mailbox has work. Order comes from the cursor, never from the order
in which bells arrive. A bell is acknowledged only when its message is done or a lower bell still stands
for it, so everything below the consumer's acknowledgement floor can be trimmed.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import anyio
import attrs

from agentmesh.bus.mail.handling import Claim, CutOff, Postponed, Slot
from agentmesh.bus.mail.mailboxes import Cursor
from agentmesh.bus.nats.streams import Stored
from agentmesh.bus.nats.wire import NoAnswer
from agentmesh.routing.fresh_starts import SessionState

if TYPE_CHECKING:
    from agentmesh.bus.mail.reader import Reader

_LONGEST_POSTPONEMENT = 15.0


class Bell(NamedTuple):
    seq: int
    deliveries: int
    reply: str
    data: bytes


class _Lost(Exception):
    """Another process holds the mailbox now."""


class Holder:
    """Lives for as long as this process has a bell of the mailbox in hand."""

    def __init__(self, reader: Reader, mailbox: str, known: tuple[Cursor, int] | None) -> None:
        self._reader = reader
        self._cursors = reader.mailboxes.cursors
        self._mailbox = mailbox
        self._subject = reader.stream.subject(mailbox)
        # A guess costs nothing: a write from a wrong one fails, and then we read.
        self.cursor, self.revision = known or (Cursor(), 0)
        self._writing = asyncio.Lock()
        self.token = ""
        self._bell: Bell | None = None
        self._claim: Claim | None = None
        self._waiting: anyio.CancelScope | None = None
        self._interrupted = False
        #: Whether our bell found the mailbox idle. If we missed no bell, its message is the next.
        self._leads = False
        self._confirmed = 0.0
        self.bells_in_hand = 0

    async def answer(self, bell: Bell, admitted: Callable[[], None]) -> None:
        """Acknowledges the bell, or takes the lock with it and serves the mailbox until it is empty."""
        slot = Slot(self._reader.places)
        token = ""
        try:
            async with self._writing:
                previous_holder = await self._admit(bell, slot)
                if previous_holder is None:
                    return
                token = self.token
            if previous_holder:
                # It may only be slow. This gives it time to see that it has lost the lock.
                await anyio.sleep(1.5 * self._reader.heartbeat)
            await self._serve(slot, admitted)
        except _Lost:
            pass
        finally:
            slot.close()
            if token and token == self.token:
                self.token, self._bell = "", None

    async def beat(self) -> None:
        """Keeps the bell from being redelivered, and notices when that has happened anyway."""
        bell, token, reader = self._bell, self.token, self._reader
        began = time.monotonic()
        if bell is None or began - self._confirmed < reader.heartbeat / 2:
            return
        if self._waiting and reader.is_shared():
            self.interrupt()
            return
        # With no replica to take over, an outage is no reason to throw a running turn away.
        if reader.is_shared() and began - self._confirmed > reader.ack_wait:
            self.interrupt()
        # An answer may take longer than a heartbeat: a slow link or a busy machine has lost no lock.
        with anyio.move_on_after(reader.ack_wait), suppress(NoAnswer):
            await reader.wire.request(bell.reply, b"+WPI", timeout=reader.ack_wait)
            cursor = await self._cursors.get(self._mailbox)
            if cursor and cursor.holder == token:
                self._confirmed = max(self._confirmed, began)
            elif token == self.token:
                self.interrupt()

    def interrupt(self) -> None:
        """Cuts off the running turn, and hands the mailbox back."""
        self.wind_down()
        if self._claim:
            self._claim.scope.cancel()

    def wind_down(self) -> None:
        """Lets the running turn end, and hands the mailbox back."""
        self._interrupted = True
        if self._waiting:
            self._waiting.cancel()

    async def _admit(self, bell: Bell, slot: Slot) -> str | None:
        """If we take the lock, the token of its previous holder or ""; otherwise None."""
        reader, seq = self._reader, bell.seq
        if self._bell and seq == self._bell.seq:
            self._bell = bell
            return None
        while True:
            cursor = self.cursor
            if seq != cursor.bell and (seq <= cursor.done or 0 < cursor.bell < seq <= cursor.want):
                await reader.acknowledge(bell)
                return None
            if cursor.bell in (0, seq) or not await self._still_stored(cursor.bell):
                if self.token:
                    # We lost the lock without noticing, and that turn has to end first.
                    self.interrupt()
                    await reader.hand_back(bell, reader.heartbeat)
                    return None
                if (
                    cursor.holder
                    and cursor.bell == seq
                    and await reader.is_at_work(self._mailbox, cursor.holder)
                ):
                    # The bell stays unacknowledged, and the holder's heartbeats go on counting for it.
                    return None
                token = reader.new_token()
                starts = not cursor.holder and not reader.stopping and slot.try_take()
                locked = attrs.evolve(
                    cursor,
                    bell=seq,
                    want=max(cursor.want, seq),
                    holder=token,
                    attempts=cursor.attempts + starts,
                )
                began = time.monotonic()
                if await self._replace(locked) or self.cursor.holder == token:
                    self.token, self._bell, self._confirmed = token, bell, began
                    self._interrupted, self._leads = reader.stopping, cursor.bell == 0
                    return cursor.holder
                slot.give_up()
            elif seq < cursor.bell:
                await self._refresh()
                if self.cursor == cursor:
                    await reader.hand_back(bell, reader.heartbeat)
                    return None
            else:
                last = await reader.streams.last(reader.stream, self._subject)
                await self._replace(attrs.evolve(cursor, want=max(cursor.want, seq, last.seq if last else 0)))

    async def _serve(self, slot: Slot, admitted: Callable[[], None]) -> None:
        while True:
            wakes = self._reader.wakes
            try:
                if not slot.held:
                    await self._start_next(slot)
                admitted()
                done, session = await self._handle_next(slot)
            except Postponed:
                await self._hand_back(postponed=True, woken=wakes != self._reader.wakes)
                return
            except CutOff:
                await self._hand_back()
                return
            finally:
                slot.close()
            if await self._advance(done, session):
                return
            slot = Slot(self._reader.places)

    async def _handle_next(self, slot: Slot) -> tuple[int, SessionState | None]:
        cursor = self.cursor
        bell, leads, self._leads = self._bell, self._leads, False
        at_hand = leads and self._reader.saw_all_after(cursor.done)
        if at_hand and bell:
            stored: Stored | None = Stored(bell.seq, self._subject, bell.data)
        else:
            stored = await self._reader.streams.next(self._reader.stream, self._subject, cursor.done)
        if time.monotonic() - self._confirmed > self._reader.ack_wait:
            # If another has gone on meanwhile, and the mail was trimmed, we have just read its message.
            current = await self._cursors.get(self._mailbox)
            if current is None or current.holder != self.token:
                raise _Lost
        if stored is None:
            return cursor.want, cursor.session
        claim = self._claim = Claim(
            mailbox=self._mailbox,
            seq=stored.seq,
            data=stored.data,
            attempt=cursor.attempts,
            reset=any(mark < stored.seq for mark in cursor.resets),
            maybe_stopped=not at_hand or stored.seq <= cursor.stopped,
            session=cursor.session,
            slot=slot,
        )
        try:
            await self._reader.handler(claim)
        finally:
            self._claim = None
        return stored.seq, claim.session

    async def _start_next(self, slot: Slot) -> None:
        """Waits for a slot, in turn with the other mailboxes. Only then does an attempt begin."""
        with anyio.CancelScope() as self._waiting:
            if not self._interrupted:
                await slot.take()
        self._waiting = None
        if self._interrupted:
            raise CutOff
        await self._update(lambda cursor: attrs.evolve(cursor, attempts=cursor.attempts + 1))

    async def _advance(self, done: int, session: SessionState | None) -> bool:
        """Moves past a message. True if that emptied the mailbox and released the lock."""
        # A message that was skipped ran no turn, and leaves a reset for the next one.
        entered = session != self.cursor.session

        def advanced(cursor: Cursor) -> Cursor:
            resets = tuple(mark for mark in cursor.resets if mark >= done or not entered)
            if done >= cursor.want:
                return Cursor(done=done, want=done, stopped=cursor.stopped, resets=resets, session=session)
            return attrs.evolve(cursor, done=done, attempts=0, resets=resets, session=session)

        bell = await self._update(advanced)
        if bell:
            await self._reader.acknowledge(bell)
        return bell is not None

    async def _hand_back(self, *, postponed: bool = False, woken: bool = False) -> None:
        bell = await self._update(
            lambda cursor: attrs.evolve(cursor, holder="", attempts=cursor.attempts - postponed)
        )
        assert bell is not None
        if postponed and not woken:
            await self._reader.park(bell, min(0.25 * 2 ** min(bell.deliveries, 8), _LONGEST_POSTPONEMENT))
        else:
            await self._reader.hand_back(bell, 0)

    async def _update(self, change: Callable[[Cursor], Cursor]) -> Bell | None:
        """Writes as the holder. Returns our bell if this write let go of the lock."""
        async with self._writing:
            while self.cursor.holder == self.token:
                changed = change(self.cursor)
                if await self._replace(changed):
                    if changed.holder:
                        return None
                    bell, self.token, self._bell = self._bell, "", None
                    return bell
        raise _Lost

    async def _replace(self, cursor: Cursor) -> bool:
        if revision := await self._cursors.replace(self._mailbox, cursor, self.revision):
            self.cursor, self.revision = cursor, revision
            return True
        await self._refresh()
        return False

    async def _refresh(self) -> None:
        cursor, self.revision = await self._cursors.read(self._mailbox)
        self.cursor = cursor or Cursor()

    async def _still_stored(self, seq: int) -> bool:
        if self._bell and self._bell.seq == seq:
            return True
        stored = await self._reader.streams.next(self._reader.stream, self._subject, seq - 1)
        return stored is not None and stored.seq == seq
