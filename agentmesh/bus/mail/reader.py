"""Pulls the bells of one agent or channel, and gives each to its mailbox's holder."""

from __future__ import annotations

import itertools
import math
import secrets
import time
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup, TaskStatus
from nats.aio.msg import Msg

from agentmesh.bus.mail.handling import Claim
from agentmesh.bus.mail.lock import Bell, Holder
from agentmesh.bus.mail.mailboxes import Cursor, Mailboxes, Owner
from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import Streams
from agentmesh.bus.nats.wire import NoAnswer, Wire, status_of
from agentmesh.errors import BusError, describe
from agentmesh.redaction import get_logger
from agentmesh.tasks import Flag, background

log = get_logger("agentmesh.bus")

# Bells are taken in even when every slot is busy, so that one long backlog can't hide the other mailboxes.
_INTAKE = 64
_CURSORS_REMEMBERED = 1024
_PARKED_REMEMBERED = 4096
_TIME_TO_HAND_BACK = 3.0
_TIME_TO_SPEAK_UP = 2.0


class Reader:
    def __init__(
        self,
        wire: Wire,
        streams: Streams,
        mailboxes: Mailboxes,
        stream: Stream,
        owner: Owner,
        *,
        handler: Callable[[Claim], Awaitable[None]],
        concurrency: int,
        is_shared: Callable[[], bool],
    ) -> None:
        self.wire = wire
        self.streams = streams
        self.mailboxes = mailboxes
        self.stream = stream
        self.handler = handler
        self.places = anyio.Semaphore(concurrency, fast_acquire=True)
        #: Whether another process may serve this owner too.
        self.is_shared = is_shared
        # On a cluster it must outlast an election.
        self.ack_wait = 15.0 if wire.clustered else 5.0
        self.heartbeat = self.ack_wait / 5
        self.stopping = False
        self.wakes = 0
        self._owner = owner
        self._identity = secrets.token_hex(6)
        self._takings = itertools.count()
        self._holders: dict[str, Holder] = {}
        self._known: dict[str, tuple[Cursor, int]] = {}
        self._parked: dict[int, Bell] = {}
        self._woken: list[Bell] = []
        self._deliveries = 0
        self._unsure_through: float = 0
        self._intake = 0
        self._requested = 0
        self._consumer_in_doubt = False
        self._beating = False
        self._pull_due = Flag()
        self._idle = Flag()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._deliveries, self._unsure_through = await self.mailboxes.ensure_consumer(
            self._owner, self.ack_wait
        )
        inbox = self.wire.client.new_inbox()
        self.wire.on_reconnect.append(self._pull_again)
        try:
            async with (
                background() as tasks,
                self.wire.subscription(inbox, lambda m: self._receive(tasks, m)),
                self.wire.subscription(
                    self.mailboxes.reader_subject(self._identity), lambda m: self._speak_up(tasks, m)
                ),
            ):
                task_status.started()
                await self._pull(inbox)
        finally:
            self.wire.on_reconnect.remove(self._pull_again)

    async def settle(self, patience: float) -> None:
        """Waits until no mailbox is being served."""
        with anyio.move_on_after(patience):
            while self._holders:
                await self._idle.wait(0.05)

    def interrupt(self) -> None:
        """Cuts off every running turn. They will be offered again."""
        for holder in self._holders.values():
            holder.interrupt()

    async def drain(self, grace: float) -> None:
        """Starts no more turns, lets the running ones go on for ``grace``, and hands everything back."""
        self.stopping = True
        for stop, patience in ((Holder.wind_down, grace), (Holder.interrupt, _TIME_TO_HAND_BACK)):
            with anyio.move_on_after(patience):
                while self._holders:
                    for holder in self._holders.values():
                        stop(holder)
                    await self._idle.wait(0.2)
        self.wake()
        await self._ring_woken()

    def wake(self) -> None:
        """Ends the wait of the postponed mailboxes."""
        self.wakes += 1
        self._woken += self._parked.values()
        self._parked.clear()
        self._pull_due.set()

    def new_token(self) -> str:
        """Unique to one taking of one lock."""
        return f"{self._identity}-{next(self._takings)}"

    async def is_at_work(self, mailbox: str, token: str) -> bool:
        """Whether a holder answers for its lock. After an outage, a live one's bell is redelivered too."""
        subject = self.mailboxes.reader_subject(token.partition("-")[0])
        try:
            answer = await self.wire.request(subject, mailbox.encode(), timeout=_TIME_TO_SPEAK_UP)
        except NoAnswer:
            return False
        return answer.data == token.encode()

    def saw_all_after(self, seq: int) -> bool:
        """Whether every bell past this sequence has come here, in order, and has been admitted."""
        return seq >= self._unsure_through

    async def acknowledge(self, bell: Bell) -> None:
        await self.wire.publish(bell.reply)

    async def hand_back(self, bell: Bell, delay: float) -> None:
        self._unsure_through = math.inf
        # While we stop, our last pull is still open and would take it straight back.
        delay = max(delay, 0.2) if self.stopping else delay
        await self.wire.publish(bell.reply, b'-NAK {"delay":%d}' % (delay * 10**9) if delay else b"-NAK")

    async def park(self, bell: Bell, delay: float) -> None:
        self._parked[bell.seq] = bell._replace(data=b"")
        if len(self._parked) > _PARKED_REMEMBERED:
            del self._parked[next(iter(self._parked))]
        await self.hand_back(bell, delay)

    async def _pull(self, inbox: str) -> None:
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self.stream.name}.{self._owner.consumer}"
        overdue = 0.0
        while True:
            # A pull dies unannounced with a cluster's leader. And while that of a silent node lasts, the
            # server hands it the very bells that another node should take over.
            contested = self.wire.clustered or self.is_shared() or self._owner.role == "channel"
            expires = 4 if contested else 20
            await self._ring_woken()
            if self._requested > 0 and time.monotonic() > overdue:
                self._requested, self._consumer_in_doubt = 0, True
            if self._consumer_in_doubt:
                await self._restore_consumer()
            if self._requested <= 0 and self._intake < _INTAKE and not self.stopping:
                self._requested, overdue = _INTAKE - self._intake, time.monotonic() + expires + 1
                await self.wire.publish(
                    subject, b'{"batch":%d,"expires":%d}' % (self._requested, expires * 10**9), reply=inbox
                )
            await self._pull_due.wait(overdue - time.monotonic() if self._requested > 0 else expires)

    async def _restore_consumer(self) -> None:
        self._unsure_through = math.inf
        await anyio.sleep(0.2)
        try:
            await self.mailboxes.ensure_consumer(self._owner, self.ack_wait)
            self._consumer_in_doubt = False
        except BusError as error:
            log.debug("The consumer of %s is not back yet: %s", self._owner.name, error)

    async def _ring_woken(self) -> None:
        while self._woken:
            await self.hand_back(self._woken.pop(), 0)

    def _pull_again(self) -> None:
        self._requested = 0
        self._pull_due.set()

    def _speak_up(self, tasks: TaskGroup, question: Msg) -> None:
        if question.reply:
            holder = self._holders.get(question.data.decode(errors="replace"))
            tasks.start_soon(self.wire.publish, question.reply, holder.token.encode() if holder else b"")

    def _receive(self, tasks: TaskGroup, message: Msg) -> None:
        if not message.reply:
            self._consumer_in_doubt = status_of(message) != "408"
            self._pull_again()
            return
        self._requested -= 1
        self._intake += 1
        if self._requested <= 0:
            self._pull_due.set()
        fields = message.reply.split(".")
        # Newer servers put a domain and an account hash before the same fields.
        deliveries, seq, number = map(int, fields[4:7] if len(fields) == 9 else fields[6:9])
        bell = Bell(seq, deliveries, message.reply, message.data)
        if number != self._deliveries + 1 or deliveries > 1:
            # Some bell went elsewhere. A redelivery doesn't say how far those went; the next new one will.
            self._unsure_through = math.inf if deliveries > 1 else seq
        elif self._unsure_through == math.inf:
            self._unsure_through = seq
        self._deliveries = number
        self._parked.pop(bell.seq, None)
        mailbox = message.subject[len(self.stream.prefix) + 1 :]
        holder = self._holders.get(mailbox)
        if holder is None:
            holder = self._holders[mailbox] = Holder(self, mailbox, self._known.pop(mailbox, None))
        holder.bells_in_hand += 1
        tasks.start_soon(self._answer, mailbox, holder, bell, name=mailbox)
        if not self._beating:
            self._beating = True
            tasks.start_soon(self._beat, tasks)

    async def _answer(self, mailbox: str, holder: Holder, bell: Bell) -> None:
        in_intake = True

        def admitted() -> None:
            nonlocal in_intake
            if in_intake:
                in_intake = False
                self._intake -= 1
                if self._requested <= 0:
                    self._pull_due.set()

        try:
            if self.stopping:
                await self.hand_back(bell, 0)
            else:
                await holder.answer(bell, admitted)
        except Exception as error:
            self._unsure_through = math.inf
            log.warning(
                "%s put a message off; it will be delivered again. %s",
                self._owner.name,
                describe(error),
                exc_info=not isinstance(error, BusError),
            )
        finally:
            admitted()
            holder.bells_in_hand -= 1
            if not holder.bells_in_hand:
                self._retire(mailbox, holder)

    def _retire(self, mailbox: str, holder: Holder) -> None:
        del self._holders[mailbox]
        self._known[mailbox] = (holder.cursor, holder.revision)
        if len(self._known) > _CURSORS_REMEMBERED:
            del self._known[next(iter(self._known))]
        if self.stopping:
            self._idle.set()

    async def _beat(self, tasks: TaskGroup) -> None:
        async def beat(holder: Holder) -> None:
            try:
                await holder.beat()
            except BusError as error:
                log.debug("A heartbeat of %s failed: %s", self._owner.name, error)

        while self._holders:
            await anyio.sleep(self.heartbeat)
            for holder in self._holders.values():
                tasks.start_soon(beat, holder)
        self._beating = False
