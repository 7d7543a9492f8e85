"""The deliveries of one agent's or channel's consumer.

A delivery is only a bell that says a mailbox has work. Order comes from the cursor, never from the order in
which bells arrive. A bell is acknowledged only when its message is done or a lower bell still stands for it,
so everything below the consumer's acknowledgement floor can be trimmed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import anyio
from nats.aio.msg import Msg

from agentmesh.bus.mail.handling import Postponed
from agentmesh.bus.mail.mailboxes import Mailboxes, Owner
from agentmesh.bus.nats.wire import Wire, status_of
from agentmesh.bus.newest import Newest
from agentmesh.errors import BusError
from agentmesh.redaction import get_logger
from agentmesh.tasks import Flag

log = get_logger("agentmesh.bus")

# Bells are taken in even when every slot is busy, so that one long backlog can't hide the other mailboxes.
_INTAKE = 64
_PARKED_REMEMBERED = 65_536
# A process that takes over knows nothing of what was parked, and hears of it only when it rings.
_LONGEST_POSTPONEMENT = 15.0
_LONGEST_REST = 300.0
_SHORTEST_DELAY, _LONGEST_DELAY = 0.25, 86400.0


class Bell(NamedTuple):
    """One delivery of one message."""

    mailbox: str
    seq: int
    deliveries: int
    reply: str
    data: bytes


class _Parked(NamedTuple):
    """The bell of a postponed mailbox, the peer that it waits for, and when it is worth another try."""

    bell: Bell
    peer: str | None
    rests_until: float


class Bells:
    """Pulls an owner's bells, answers them, and knows whether any went elsewhere."""

    def __init__(self, wire: Wire, mailboxes: Mailboxes, owner: Owner, term: float) -> None:
        self._wire = wire
        self._mailboxes = mailboxes
        self._owner = owner
        self._term = term
        self.stopping = False
        self.wakes = 0
        self._parked = Newest[int, _Parked](_PARKED_REMEMBERED)
        self._told_who_returns = False
        self._woken: list[Bell] = []
        self._deliveries = 0
        self._unsure_through: float = 0
        #: The bells that have come and that wait for their mailbox's lock or for a slot.
        self._intake: set[str] = set()
        self._requested = 0
        self._batch = _INTAKE
        self._consumer_in_doubt = False
        self._pull_due = Flag()

    async def open(self) -> None:
        consumer = await self._mailboxes.ensure_consumer(self._owner, self._term)
        self._deliveries, self._unsure_through = consumer.deliveries, consumer.unacknowledged_through
        self._batch = consumer.max_batch or _INTAKE

    async def pull(self, inbox: str, is_shared: Callable[[], bool]) -> None:
        """Keeps the server sending bells to the inbox."""
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._mailboxes.stream.name}.{self._owner.consumer}"
        overdue = 0.0
        while True:
            # A pull dies unannounced with a cluster's leader. And while that of a silent node lasts, the
            # server hands it the very bells that another node should take over.
            contested = self._wire.clustered or is_shared() or self._owner.role == "channel"
            expires = 4 if contested else 20
            await self.ring_woken()
            if self._requested > 0 and time.monotonic() > overdue:
                self._requested, self._consumer_in_doubt = 0, True
            if self._consumer_in_doubt:
                await self._restore_consumer()
            if self._requested <= 0 and len(self._intake) < _INTAKE and not self.stopping:
                self._requested = min(_INTAKE - len(self._intake), self._batch)
                overdue = time.monotonic() + expires + 1
                await self._wire.publish(
                    subject, b'{"batch":%d,"expires":%d}' % (self._requested, expires * 10**9), reply=inbox
                )
            await self._pull_due.wait(overdue - time.monotonic() if self._requested > 0 else expires)

    def pull_again(self) -> None:
        self._requested = 0
        self._pull_due.set()

    def hear(self, message: Msg) -> Bell | None:
        """Takes in what came to the inbox. None if that was only news of the pull."""
        if not message.reply:
            self._consumer_in_doubt = status_of(message) != "408"
            self.pull_again()
            return None
        self._requested -= 1
        self._intake.add(message.reply)
        if self._requested <= 0:
            self._pull_due.set()
        fields = message.reply.split(".")
        # Newer servers put a domain and an account hash before the same fields.
        deliveries, seq, number = map(int, fields[4:7] if len(fields) == 9 else fields[6:9])
        if number != self._deliveries + 1 or deliveries > 1:
            # Some bell went elsewhere. A redelivery doesn't say how far those went; the next new one will.
            self._unsure_through = math.inf if deliveries > 1 else seq
        elif self._unsure_through == math.inf:
            self._unsure_through = seq
        self._deliveries = number
        mailbox = self._mailboxes.stream.key(message.subject)
        return Bell(mailbox, seq, deliveries, message.reply, message.data)

    def make_room(self, bell: Bell) -> None:
        """This bell waits no longer, so another may be pulled in its place."""
        if bell.reply in self._intake:
            self._intake.remove(bell.reply)
            if self._requested <= 0:
                self._pull_due.set()

    def saw_all_after(self, seq: int) -> bool:
        """Whether every bell past this sequence has come here, in order, and has been admitted."""
        return seq >= self._unsure_through

    def lose_track(self) -> None:
        self._unsure_through = math.inf

    async def acknowledge(self, bell: Bell) -> None:
        await self._wire.publish(bell.reply)

    async def hand_back(self, bell: Bell, delay: float = 0) -> None:
        self.lose_track()
        # While we stop, our last pull is still open and would take it straight back.
        delay = max(delay, 0.2) if self.stopping else delay
        await self._wire.publish(bell.reply, b'-NAK {"delay":%d}' % (delay * 10**9) if delay else b"-NAK")

    async def park(self, bell: Bell, why: Postponed) -> None:
        """Hands a bell back for longer each time, or until ``wake``."""
        if why.delay is not None:
            await self.hand_back(bell, min(_LONGEST_DELAY, max(_SHORTEST_DELAY, why.delay)))
            return
        # Where we are told who returns, tries are only a safeguard: about one a second, for all together.
        rest = min(len(self._parked), why.patience, _LONGEST_REST) if self._told_who_returns else 0
        self._parked.keep(bell.seq, _Parked(bell._replace(data=b""), why.peer, time.monotonic() + rest))
        await self.hand_back(bell, min(max(0.25 * 2 ** min(bell.deliveries, 8), rest), _LONGEST_POSTPONEMENT))

    async def let_rest(self, bell: Bell) -> bool:
        """Hands back a parked bell that has rung before its time. False for any other."""
        parked = self._parked.pop(bell.seq, None)
        if parked is None or (rest := parked.rests_until - time.monotonic()) <= 0:
            return False
        self._parked.keep(bell.seq, parked._replace(bell=bell._replace(data=b"")))
        await self.hand_back(bell, min(rest, _LONGEST_POSTPONEMENT))
        return True

    def wake(self, peer: str | None) -> None:
        self.wakes += 1
        self._told_who_returns |= peer is not None
        due = [seq for seq, parked in self._parked.items() if peer is None or parked.peer in (None, peer)]
        self._woken += [self._parked.pop(seq).bell for seq in due]
        self._pull_due.set()

    async def ring_woken(self) -> None:
        while self._woken:
            await self.hand_back(self._woken.pop())

    async def _restore_consumer(self) -> None:
        self.lose_track()
        await anyio.sleep(0.2)
        try:
            await self._mailboxes.eras.restore()
            consumer = await self._mailboxes.ensure_consumer(self._owner, self._term)
            self._batch, self._consumer_in_doubt = consumer.max_batch or _INTAKE, False
        except BusError as error:
            log.debug("The consumer of %s is not back yet: %s", self._owner.name, error)
