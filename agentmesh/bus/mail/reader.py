"""Serves the mailboxes of one agent or channel: hears a bell, takes the lock, and calls the handler."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup, TaskStatus
from nats.aio.msg import Msg

from agentmesh.bus.mail.bells import Bell, Bells
from agentmesh.bus.mail.handling import Claim, CutOff, Places, Postponed, Slot
from agentmesh.bus.mail.lock import BEATS_IN_A_TERM, LockLost, MailboxLock, Verdict
from agentmesh.bus.mail.mailboxes import Cursor, Mailboxes, Owner
from agentmesh.bus.nats.wire import Wire
from agentmesh.bus.newest import Newest
from agentmesh.errors import BusError, describe
from agentmesh.redaction import get_logger
from agentmesh.tasks import Flag, background

log = get_logger("agentmesh.bus")

_CURSORS_REMEMBERED = 1024
_TIME_TO_HAND_BACK = 3.0
_MOST_RESTING = 64


class Reader:
    """Gives an owner's messages to a handler: in order within a mailbox, and ``concurrency`` at once."""

    def __init__(
        self,
        wire: Wire,
        mailboxes: Mailboxes,
        owner: Owner,
        *,
        handler: Callable[[Claim], Awaitable[None]],
        concurrency: int,
        is_shared: Callable[[], bool],
    ) -> None:
        self._wire = wire
        self._mailboxes = mailboxes
        self._owner = owner
        self._handler = handler
        self.places = Places(concurrency)
        #: Whether another process may serve this owner too.
        self.is_shared = is_shared
        # On a cluster it must outlast an election.
        self._term = 15.0 if wire.clustered else 5.0
        self._heartbeat = self._term / BEATS_IN_A_TERM
        self._idle = Flag()
        self._start_afresh(stopping=False)

    def _start_afresh(self, *, stopping: bool) -> None:
        """All that belongs to one run. A channel's reader runs again each time it regains its lease."""
        self._name = secrets.token_hex(6)
        self._bells = Bells(self._wire, self._mailboxes, self._owner, self._term)
        self._bells.stopping = stopping
        #: A lock lives for as long as a bell of its mailbox is in hand.
        self._locks: dict[str, MailboxLock] = {}
        self._resting: list[asyncio.Future[tuple[MailboxLock, Bell]]] = []
        self._in_hand: dict[str, int] = {}
        self._known = Newest[str, tuple[Cursor, int]](_CURSORS_REMEMBERED)
        self._beating = False

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        wire, bells = self._wire, self._bells
        inbox = wire.client.new_inbox()
        wire.on_reconnect.append(bells.pull_again)
        try:
            await bells.open()
            await self._mailboxes.forgotten.refresh()
            async with (
                background() as tasks,
                wire.subscription(inbox, lambda m: self._receive(tasks, m)),
                wire.subscription(
                    self._mailboxes.reader_subject(self._name), lambda m: self._speak_up(tasks, m)
                ),
            ):
                task_status.started()
                await bells.pull(inbox, self.is_shared)
        finally:
            wire.on_reconnect.remove(bells.pull_again)
            self._start_afresh(stopping=bells.stopping)

    async def settle(self, patience: float) -> None:
        """Waits until no mailbox is being served."""
        with anyio.move_on_after(patience):
            while self._locks:
                await self._idle.wait(0.05)

    def interrupt(self) -> None:
        """Cuts off every running turn. They will be offered again."""
        for lock in self._locks.values():
            lock.interrupt()

    async def drain(self, grace: float) -> None:
        """Starts no more turns, lets the running ones go on for ``grace``, and hands everything back."""
        self._bells.stopping = True
        for stop, patience in ((MailboxLock.wind_down, grace), (MailboxLock.interrupt, _TIME_TO_HAND_BACK)):
            with anyio.move_on_after(patience):
                while self._locks:
                    for lock in self._locks.values():
                        stop(lock)
                    await self._idle.wait(0.2)
        self.wake()
        await self._bells.ring_woken()

    def wake(self, peer: str | None = None) -> None:
        """Ends the wait of the postponed mailboxes: of all, or of those that wait for this peer."""
        self._bells.wake(peer)

    def _receive(self, tasks: TaskGroup, message: Msg) -> None:
        bell = self._bells.hear(message)
        if bell is None:
            return
        mailbox = bell.mailbox
        lock = self._locks.get(mailbox)
        if lock is None:
            lock = self._locks[mailbox] = MailboxLock(
                self._wire, self._mailboxes, mailbox, self._name, self._term, self._known.pop(mailbox, None)
            )
        self._in_hand[mailbox] = self._in_hand.get(mailbox, 0) + 1
        if self._resting and not (worker := self._resting.pop()).done():
            worker.set_result((lock, bell))
        else:
            tasks.start_soon(self._work, lock, bell)
        if not self._beating:
            self._beating = True
            tasks.start_soon(self._beat, tasks)

    async def _work(self, lock: MailboxLock, bell: Bell) -> None:
        """Answers one bell after another, since starting a task for each costs a twentieth of a turn."""
        resting = self._resting
        while True:
            await self._answer(lock, bell)
            if len(resting) >= _MOST_RESTING:
                return
            resting.append(asyncio.get_running_loop().create_future())
            del lock, bell
            lock, bell = await resting[-1]

    async def _answer(self, lock: MailboxLock, bell: Bell) -> None:
        bells, slot, token = self._bells, Slot(self.places), None
        try:
            if bells.stopping:
                await bells.hand_back(bell)
                return
            if bell.deliveries > 1 and await bells.let_rest(bell):
                return
            verdict = await lock.take(bell, slot)
            if verdict is Verdict.SPENT:
                await bells.acknowledge(bell)
            elif verdict is Verdict.EARLY:
                await bells.hand_back(bell, self._heartbeat)
            elif verdict is not Verdict.IN_USE:
                token = lock.token
                if verdict is Verdict.TAKEN_OVER:
                    # The other may only be slow. This gives it time to see that it has lost the lock.
                    await anyio.sleep(1.5 * self._heartbeat)
                await self._serve(lock, bell, slot)
        except LockLost:
            pass
        except Exception as error:
            bells.lose_track()
            log.warning(
                "%s put a message off; it will be delivered again. %s",
                self._owner.name,
                describe(error),
                exc_info=not isinstance(error, BusError),
            )
        finally:
            slot.close()
            if token:
                lock.abandon(token)
            bells.make_room(bell)
            self._put_down(bell.mailbox)

    async def _serve(self, lock: MailboxLock, bell: Bell, slot: Slot) -> None:
        """Until the mailbox is empty, or has to be handed back."""
        bells = self._bells
        spent = None
        try:
            while not spent:
                wakes = bells.wakes
                with slot:
                    if not slot.held:
                        await lock.begin_attempt(slot)
                    bells.make_room(bell)
                    if claim := await lock.claim(slot, missed_no_bell=bells.saw_all_after(lock.cursor.done)):
                        await self._handler(claim)
                slot = Slot(self.places)
                spent = await lock.advance(slot)
        except Postponed as why:
            bell = await lock.release(attempted=False)
            is_woken = wakes != bells.wakes and why.delay is None
            await (bells.hand_back(bell) if is_woken else bells.park(bell, why))
        except CutOff:
            await bells.hand_back(await lock.release(attempted=True))
        else:
            await bells.acknowledge(spent)
        finally:
            slot.close()

    def _put_down(self, mailbox: str) -> None:
        self._in_hand[mailbox] -= 1
        if self._in_hand[mailbox]:
            return
        del self._in_hand[mailbox]
        lock = self._locks.pop(mailbox)
        self._known.keep(mailbox, (lock.cursor, lock.revision))
        if self._bells.stopping:
            self._idle.set()

    def _speak_up(self, tasks: TaskGroup, question: Msg) -> None:
        if question.reply:
            lock = self._locks.get(question.data.decode(errors="replace"))
            tasks.start_soon(self._wire.publish, question.reply, lock.token.encode() if lock else b"")

    async def _beat(self, tasks: TaskGroup) -> None:
        async def beat(lock: MailboxLock) -> None:
            try:
                await lock.beat(shared=self.is_shared())
            except BusError as error:
                log.debug("A heartbeat of %s failed: %s", self._owner.name, error)

        while self._locks:
            await anyio.sleep(self._heartbeat)
            for lock in self._locks.values():
                tasks.start_soon(beat, lock)
        self._beating = False
