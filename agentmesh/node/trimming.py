"""Removes the mail that has been dealt with."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator

from agentmesh.bus.mail.mailboxes import Mailboxes, Owner

# Each trim makes the server walk the stream, so with many agents they take turns.
_TRIMS_AT_ONCE = 10
# Seconds of a round for one owner's single mailboxes. On a busy mesh, more would hold up the floors' trims.
_TIME_FOR_MAILBOXES = 1.0


class Trimmer:
    """Trims up to each consumer's floor, and mailbox by mailbox where one that waits holds the floor down."""

    def __init__(self, mailboxes: Mailboxes) -> None:
        self._mailboxes = mailboxes
        #: For each owner, the sequence up to which everything has been dealt with.
        self.floors: dict[Owner, int] = {}
        self._trimmed: dict[Owner, int] = {}
        self._delivered: dict[Owner, int] = {}
        #: The revision up to which an owner's cursors have been acted on.
        self._followed: dict[Owner, int] = {}
        self._unfinished: dict[Owner, AsyncIterator[None]] = {}

    async def round(self) -> None:
        backlogs = await self._mailboxes.backlogs()
        self.floors = {backlog.owner: backlog.floor for backlog in backlogs}
        due = [owner for owner, floor in self.floors.items() if floor > self._trimmed.get(owner, 0)]
        for owner in sorted(due, key=lambda owner: self._trimmed.get(owner, 0))[:_TRIMS_AT_ONCE]:
            await self._mailboxes.trim(owner, self.floors[owner])
            self._trimmed[owner] = self.floors[owner]
        for backlog in backlogs:
            # Short of what had been delivered a round ago, the floor is held down, even if it creeps on.
            if backlog.unacknowledged and backlog.floor < self._delivered.get(backlog.owner, 0):
                await self._go_on_above_the_floor(backlog.owner)
        self._delivered = {backlog.owner: backlog.delivered for backlog in backlogs}

    async def _go_on_above_the_floor(self, owner: Owner) -> None:
        steps = self._unfinished.pop(owner, None) or self._trim_above_the_floor(owner)
        deadline = time.monotonic() + _TIME_FOR_MAILBOXES
        async for _ in steps:
            if time.monotonic() > deadline:
                self._unfinished[owner] = steps
                return

    async def _trim_above_the_floor(self, owner: Owner) -> AsyncIterator[None]:
        """Yields after each mailbox."""
        mailboxes, cursors = self._mailboxes, self._mailboxes.cursors
        since, now = self._followed.get(owner, 0), await cursors.last_revision()
        if since == now:
            return
        with_mail = await mailboxes.stored_counts(f"{owner.key}.*")
        # Whichever is fewer to read: the cursors that were written since, or those that have mail.
        if now - since < len(with_mail):
            async for mailbox, cursor in cursors.items(f"{owner.key}.*", after=since, through=now):
                await mailboxes.trim_mailbox(mailbox, cursor)
                yield
        else:
            for mailbox in with_mail:
                if found := await cursors.get(mailbox):
                    await mailboxes.trim_mailbox(mailbox, found)
                yield
        self._followed[owner] = now
