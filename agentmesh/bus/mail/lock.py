"""The lock on a mailbox: a token in its cursor, and a bell whose redelivery takes it from a dead process."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

import anyio
import attrs

from agentmesh.bus.mail.bells import Bell
from agentmesh.bus.mail.eras import era_of
from agentmesh.bus.mail.handling import Claim, CutOff, Slot
from agentmesh.bus.mail.mailboxes import Cursor, Mailboxes
from agentmesh.bus.nats.wire import NoAnswer, Wire
from agentmesh.routing.fresh_starts import stand_in

BEATS_IN_A_TERM = 5

_TIME_TO_SPEAK_UP = 2.0
_takings = itertools.count()


class Verdict(Enum):
    """What came of trying to take a lock with a bell."""

    TAKEN = auto()
    #: Taken from a holder that did not answer.
    TAKEN_OVER = auto()
    #: Its message is done, or a lower bell stands for it. Acknowledge it.
    SPENT = auto()
    #: It can't be settled yet. Hand it back.
    EARLY = auto()
    #: It is the bell of a holder at work, whose heartbeats go on counting for it. Leave it unanswered.
    IN_USE = auto()


class LockLost(Exception):
    """Another process holds the mailbox now."""


class MailboxLock:
    """The right to serve one mailbox. Every step is a compare-and-set on its cursor.

    ``reader`` is the name under which this process answers for its locks, and ``term`` is how long the
    server waits for a heartbeat. ``known`` is a guess at the cursor and its revision.
    """

    def __init__(
        self,
        wire: Wire,
        mailboxes: Mailboxes,
        mailbox: str,
        reader: str,
        term: float,
        known: tuple[Cursor, int] | None = None,
    ) -> None:
        self._wire = wire
        self._mailboxes = mailboxes
        self._cursors = mailboxes.cursors
        self._mailbox = mailbox
        self._reader = reader
        self._term = term
        # A guess costs nothing: a write from a wrong one fails, and then we read.
        self.cursor, self.revision = known or (Cursor(), 0)
        self._writing = asyncio.Lock()
        #: Unique to one taking of one lock. Empty while it is not held.
        self.token = ""
        self._bell: Bell | None = None
        self._claim: Claim | None = None
        self._waiting: anyio.CancelScope | None = None
        self._interrupted = False
        self._winding_down = False
        #: Whether our bell found the mailbox idle. If we missed no bell, its message is the next.
        self._leads = False
        #: What the cursor waited for when we last looked for a message.
        self._sought = 0
        self._confirmed = 0.0

    async def take(self, bell: Bell, slot: Slot) -> Verdict:
        """If the slot is held afterwards, the same write has begun an attempt."""
        async with self._writing:
            if self._bell and bell.seq == self._bell.seq:
                self._bell = bell
                return Verdict.IN_USE
            while True:
                cursor, seq = self.cursor, bell.seq
                if seq != cursor.bell and (seq <= cursor.done or 0 < cursor.bell < seq <= cursor.want):
                    return Verdict.SPENT
                if self._bell and cursor.holder == self.token and era_of(self._bell.seq) < era_of(seq):
                    # Our bell went with the old stream. The turn goes on, under this one.
                    if await self._replace(attrs.evolve(cursor, bell=seq, want=seq)):
                        self._bell, self._leads = bell, False
                        return Verdict.IN_USE
                elif cursor.bell in (0, seq) or not await self._still_stored(cursor.bell):
                    if verdict := await self._seize(bell, slot):
                        return verdict
                elif seq < cursor.bell:
                    await self._refresh()
                    if self.cursor == cursor:
                        return Verdict.EARLY
                else:
                    last = await self._mailboxes.last_seq(self._mailbox)
                    await self._replace(attrs.evolve(cursor, want=max(cursor.want, seq, last)))

    async def begin_attempt(self, slot: Slot) -> None:
        """Waits for a slot, in turn with the other mailboxes. Only then does an attempt count."""
        with anyio.CancelScope() as self._waiting:
            if not self._interrupted:
                await slot.take()
        self._waiting = None
        if self._interrupted:
            raise CutOff
        await self._update(lambda cursor: attrs.evolve(cursor, attempts=cursor.attempts + 1))

    async def claim(self, slot: Slot, *, missed_no_bell: bool) -> Claim | None:
        """The next message. None if what the cursor waits for is no longer stored."""
        cursor, bell = self.cursor, self._bell
        self._sought = cursor.want
        at_hand, self._leads = self._leads and missed_no_bell, False
        message = bell if at_hand and bell else await self._mailboxes.next(self._mailbox, cursor.done)
        session = cursor.session
        if session is None and self._mailbox.startswith("agent."):
            session = stand_in(await self._mailboxes.forgotten.first_life(self._mailbox))
        if time.monotonic() - self._confirmed > self._term:
            # If another has gone on meanwhile, and the mail was trimmed, we have just read its message.
            current = await self._cursors.get(self._mailbox)
            if current is None or current.holder != self.token:
                raise LockLost
        if message is None:
            return None
        self._claim = Claim(
            mailbox=self._mailbox,
            seq=message.seq,
            data=message.data,
            attempt=cursor.attempts,
            reset=any(mark < message.seq for mark in cursor.resets),
            maybe_stopped=not at_hand or message.seq <= cursor.stopped or self._mailboxes.may_hold_repeats,
            session=session,
            slot=slot,
            offered_until=cursor.offered_until,
        )
        return self._claim

    async def advance(self, slot: Slot) -> Bell | None:
        """Moves past the claim. If that empties the mailbox, lets go, and returns the bell to acknowledge.

        Otherwise, if the slot is held afterwards, the same write has begun an attempt at the next message.
        """
        claim, self._claim = self._claim, None
        done = claim.seq if claim else self._sought
        session = claim.session if claim and claim.session and claim.session.key else self.cursor.session
        # A message that was skipped ran no turn, and leaves a reset for the next one.
        entered = session != self.cursor.session
        offered = (claim or self.cursor).offered_until

        def advanced(cursor: Cursor) -> Cursor:
            resets = tuple(mark for mark in cursor.resets if mark >= done or not entered)
            if done >= cursor.want:
                return Cursor(
                    done=done,
                    want=done,
                    stopped=cursor.stopped,
                    resets=resets,
                    session=session,
                    offered_until=offered,
                )
            starts = slot.held or (not self._interrupted and slot.try_take())
            return attrs.evolve(
                cursor, done=done, attempts=int(starts), resets=resets, session=session, offered_until=offered
            )

        return await self._update(advanced)

    async def release(self, *, attempted: bool) -> Bell:
        """Lets go with work left, and returns the bell to hand back."""
        offered, self._claim = (self._claim or self.cursor).offered_until, None
        bell = await self._update(
            lambda cursor: attrs.evolve(
                cursor, holder="", attempts=cursor.attempts - (not attempted), offered_until=offered
            )
        )
        assert bell is not None
        return bell

    def abandon(self, token: str) -> None:
        """Stops answering for this taking, if it still lasts. The bell's redelivery does the rest."""
        if token == self.token:
            self.token, self._bell, self._claim = "", None, None

    async def beat(self, *, shared: bool) -> None:
        """Keeps the bell from being redelivered, and notices when that has happened anyway."""
        bell, token = self._bell, self.token
        began = time.monotonic()
        if bell is None or began - self._confirmed < self._term / BEATS_IN_A_TERM / 2:
            return
        if self._waiting and shared:
            self.interrupt()
            return
        # With no replica to take over, an outage is no reason to throw a running turn away.
        if shared and began - self._confirmed > self._term:
            self.interrupt()
        # An answer may take longer than a heartbeat: a slow link or a busy machine has lost no lock.
        with anyio.move_on_after(self._term), suppress(NoAnswer):
            await self._wire.request(bell.reply, b"+WPI", timeout=self._term)
            cursor = await self._cursors.get(self._mailbox)
            if cursor and cursor.holder == token:
                self._confirmed = max(self._confirmed, began)
            elif token == self.token:
                self.interrupt()

    def interrupt(self) -> None:
        """Cuts off the running turn, and begins no other until the lock is taken anew."""
        self._interrupted = True
        if self._waiting:
            self._waiting.cancel()
        if self._claim:
            self._claim.cut_off()

    def wind_down(self) -> None:
        """Lets the running turn end, and never begins another."""
        self._interrupted = self._winding_down = True
        if self._waiting:
            self._waiting.cancel()

    async def _seize(self, bell: Bell, slot: Slot) -> Verdict | None:
        """For a bell that no other stands before. None if someone else wrote first."""
        cursor = self.cursor
        if self.token:
            # We lost the lock without noticing, and that turn has to end first.
            self.interrupt()
            return Verdict.EARLY
        if cursor.holder and cursor.bell == bell.seq and await self._is_at_work(cursor.holder):
            return Verdict.IN_USE
        token = f"{self._reader}-{next(_takings)}"
        starts = not cursor.holder and not self._winding_down and slot.try_take()
        # Attempts of an earlier era were at a message that is gone.
        attempts = cursor.attempts if era_of(cursor.bell) == era_of(bell.seq) else 0
        locked = attrs.evolve(
            cursor,
            bell=bell.seq,
            want=max(cursor.want, bell.seq),
            holder=token,
            attempts=attempts + starts,
            # A holder that never let go has not noted what it offered last.
            offered_until=0.0 if cursor.holder else cursor.offered_until,
        )
        began = time.monotonic()
        if await self._replace(locked) or self.cursor.holder == token:
            self.token, self._bell, self._confirmed = token, bell, began
            self._interrupted, self._leads = self._winding_down, cursor.bell == 0
            return Verdict.TAKEN_OVER if cursor.holder else Verdict.TAKEN
        slot.give_up()
        return None

    async def _is_at_work(self, token: str) -> bool:
        """Whether a holder answers for its lock. After an outage, a live one's bell is redelivered too."""
        subject = self._mailboxes.reader_subject(token.partition("-")[0])
        try:
            answer = await self._wire.request(subject, self._mailbox.encode(), timeout=_TIME_TO_SPEAK_UP)
        except NoAnswer:
            return False
        return answer.data == token.encode()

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
        raise LockLost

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
        stored = await self._mailboxes.next(self._mailbox, seq - 1)
        return stored is not None and stored.seq == seq
