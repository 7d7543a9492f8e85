"""Housekeeping for the whole mesh. The oldest node does it; two at once would do no harm."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial

import anyio

from agentmesh.bus.mail.mailboxes import Cursor, Owner, agent_mailbox, chat_mailbox
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.control import presence
from agentmesh.envelope import Envelope
from agentmesh.errors import BusError, Reason
from agentmesh.hosting.services import Services
from agentmesh.node.forgetting import Forgetter
from agentmesh.node.trimming import Trimmer
from agentmesh.routing import notices, router
from agentmesh.values import duration_text

# A node that misses one roll call may only be busy.
_ROUNDS_UNTIL_DOWN = 2
_TIDY_EVERY = 5.0
_TIME_FOR_LAST_FOLD = 2.0


class Janitor:
    """A node's round of chores: calls the roll, and tidies up if no older node answers."""

    def __init__(self, services: Services, node: str, retention: float) -> None:
        self._services = services
        self._bus = services.bus
        self._node = node
        self._retention = retention
        #: The agents and channels that another node has been seen to run.
        self.shared: set[Owner] = set()
        self._rounds_down: dict[Owner, int] = {}
        self._trimmer = Trimmer(self._bus.mailboxes)
        self._forgetter = Forgetter(self._bus, retention)
        self._is_oldest = False
        self._tidied = 0.0
        self._caught_up = True
        self._told: dict[Owner, int] = {}
        self._expired: dict[Owner, int] = {}

    def set_retention(self, retention: float) -> None:
        if retention != self._retention:
            self._retention, self._forgetter = retention, Forgetter(self._bus, retention)

    async def round(self) -> None:
        nodes = await call_the_roll(self._bus, linger=0.5)
        self.shared.update(
            Owner(c.role, c.name) for node in nodes if node.id != self._node for c in node.connectors
        )
        await self._bus.mailboxes.forgotten.refresh()
        self._is_oldest = bool(nodes) and nodes[0].id == self._node
        if not self._is_oldest:
            self._rounds_down.clear()
            return
        await self._tidy()
        statuses = presence.combined(self._bus, nodes)
        problems = {owner: presence.NO_NODE for owner in self._trimmer.floors if owner not in statuses}
        problems |= {owner: status.problem for owner, status in statuses.items() if status.state == "down"}
        self._rounds_down = {owner: self._rounds_down.get(owner, 0) + 1 for owner in problems}
        for owner, problem in problems.items():
            if self._rounds_down[owner] >= _ROUNDS_UNTIL_DOWN:
                if owner.role == "agent":
                    await self._tell_origins(owner, problem)
                if problem == presence.NO_NODE:
                    await self._expire(owner)

    async def keep_accounts(self) -> None:
        """A chore of its own, so that a long fold holds up no other, and no other's fault stops it."""
        if self._is_oldest:
            await self._services.ledger.fold_if_due(self._retention)

    async def close_accounts(self) -> None:
        """As the node stops: the events may have expired by the time that one runs again."""
        if self._bus.wire.client.is_connected:
            with anyio.move_on_after(_TIME_FOR_LAST_FOLD), suppress(BusError):
                await self._services.ledger.fold()

    async def _tidy(self) -> None:
        due = time.monotonic() - self._tidied > _TIDY_EVERY
        if due:
            self._tidied = time.monotonic()
            await self._trimmer.round()
            await self._services.daily.tell_waiters()
        if due or not self._caught_up:
            self._caught_up = await self._forgetter.round()

    async def _tell_origins(self, owner: Owner, problem: str) -> None:
        after = max(self._told.get(owner, 0), self._trimmer.floors.get(owner, 0))
        async for seq, message in self._bus.mailboxes.messages(f"{owner.key}.*", after):
            delay = partial(router.delay, turn_id=message.id, cause=problem)
            step = await self._services.engine.advance(message.chain, delay, known=message)
            if step and not step.changed:
                # An earlier round may have stored the notice or the fallback's turn, and got no further.
                await self._services.engine.recover(message.chain, besides=message.id)
            self._told[owner] = seq

    async def _expire(self, owner: Owner) -> None:
        """With no process to read its mail, nobody else would close what has waited too long."""
        after = max(self._expired.get(owner, 0), self._trimmer.floors.get(owner, 0))
        async for seq, message in self._bus.mailboxes.messages(f"{owner.key}.*", after):
            if time.time() - message.time < self._retention:
                break
            if owner.role == "channel":
                mailbox = chat_mailbox(owner.name, message.origin.conversation)
            else:
                mailbox = agent_mailbox(owner.name, message.session)
            cursor = await self._bus.mailboxes.cursors.get(mailbox) or Cursor()
            if seq > cursor.done:
                await self._close(owner, mailbox, seq, message)
            if seq != cursor.bell:
                await self._bus.mailboxes.remove(seq)
            self._expired[owner] = seq
        else:
            # The bells go only when nothing newer waits, since they may stand for newer messages.
            if self._expired.get(owner, 0) > after:
                await self._bus.mailboxes.trim(owner, self._expired[owner])

    async def _close(self, owner: Owner, mailbox: str, seq: int, message: Envelope) -> None:
        services = self._services
        why = notices.expired(owner.name, duration_text(self._retention))
        step = await services.engine.refuse(message, Reason.EXPIRED, why) if owner.role == "agent" else None
        if step is None:
            await services.events.about("dropped", message, reason=Reason.EXPIRED)
        elif not step.changed:
            # Whoever closed it may have died before publishing what followed.
            await services.engine.recover(message.chain)
        if step is None or step.changed:
            await services.failed.keep(owner, mailbox, seq, message, Reason.EXPIRED, why)
