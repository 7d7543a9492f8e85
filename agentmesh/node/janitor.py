"""Housekeeping for the whole mesh. The oldest node does it; two at once would do no harm."""

from __future__ import annotations

import time
from functools import partial

from agentmesh.bus.mail.mailboxes import Owner, agent_mailbox, chat_mailbox
from agentmesh.control import presence
from agentmesh.envelope import Envelope
from agentmesh.errors import Reason
from agentmesh.hosting.services import Services
from agentmesh.routing import notices, router
from agentmesh.values import duration_text

# A node that misses one roll call may only be busy.
_ROUNDS_UNTIL_DOWN = 2
_TRIM_EVERY = 5.0
# Each trim makes the server walk the stream, so with many agents they take turns.
_TRIMS_AT_ONCE = 10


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
        self._floors: dict[Owner, int] = {}
        self._floors_read = 0.0
        self._trimmed: dict[Owner, int] = {}
        self._told: dict[Owner, int] = {}
        self._expired: dict[Owner, int] = {}

    async def round(self) -> None:
        nodes = await presence.call_the_roll(self._bus, linger=0.5)
        self.shared.update(
            Owner(c.role, c.name) for node in nodes if node.id != self._node for c in node.connectors
        )
        if not nodes or nodes[0].id != self._node:
            self._rounds_down.clear()
            return
        if time.monotonic() - self._floors_read > _TRIM_EVERY:
            await self._trim()
        statuses = presence.combined(self._bus, nodes)
        problems = {owner: presence.NO_NODE for owner in self._floors if owner not in statuses}
        problems |= {owner: status.problem for owner, status in statuses.items() if status.state == "down"}
        self._rounds_down = {owner: self._rounds_down.get(owner, 0) + 1 for owner in problems}
        for owner, problem in problems.items():
            if self._rounds_down[owner] >= _ROUNDS_UNTIL_DOWN:
                if owner.role == "agent":
                    await self._tell_origins(owner, problem)
                if problem == presence.NO_NODE:
                    await self._expire(owner)

    async def _trim(self) -> None:
        self._floors_read = time.monotonic()
        self._floors = {backlog.owner: backlog.floor for backlog in await self._bus.mailboxes.backlogs()}
        due = [owner for owner, floor in self._floors.items() if floor > self._trimmed.get(owner, 0)]
        for owner in sorted(due, key=lambda owner: self._trimmed.get(owner, 0))[:_TRIMS_AT_ONCE]:
            await self._bus.mailboxes.trim(owner, self._floors[owner])
            self._trimmed[owner] = self._floors[owner]

    async def _tell_origins(self, owner: Owner, problem: str) -> None:
        after = max(self._told.get(owner, 0), self._floors.get(owner, 0))
        async for seq, message in self._bus.mailboxes.messages(f"{owner.key}.*", after):
            delay = partial(router.delay, turn_id=message.id, cause=problem)
            await self._services.engine.advance(message.chain, delay, known=message)
            self._told[owner] = seq

    async def _expire(self, owner: Owner) -> None:
        """With no process to read its mail, nobody else would close what has waited too long."""
        after = max(self._expired.get(owner, 0), self._floors.get(owner, 0))
        async for seq, message in self._bus.mailboxes.messages(f"{owner.key}.*", after):
            if time.time() - message.time < self._retention:
                break
            await self._close(owner, seq, message)
            self._expired[owner] = seq
        else:
            # Only when nothing newer waits, since an old delivery may be the bell for newer messages.
            if self._expired.get(owner, 0) > after:
                await self._bus.mailboxes.trim(owner, self._expired[owner])

    async def _close(self, owner: Owner, seq: int, message: Envelope) -> None:
        services = self._services
        why = notices.expired(owner.name, duration_text(self._retention))
        if owner.role == "channel":
            mailbox = chat_mailbox(owner.name, message.origin.conversation)
        else:
            mailbox = agent_mailbox(owner.name, message.session)
        cursor = await self._bus.mailboxes.cursors.get(mailbox)
        if cursor and cursor.done >= seq:
            return
        expire = partial(
            router.fail, turn_id=message.id, reason=Reason.EXPIRED, why=why, ran=False, holding=message.text
        )
        step = (
            await services.engine.advance(message.chain, expire, known=message)
            if owner.role == "agent"
            else None
        )
        if step is None:
            await services.events.about("dropped", message, reason=Reason.EXPIRED)
        elif not step.changed:
            # Whoever closed it may have died before publishing what followed.
            await services.engine.recover(message.chain)
        if step is None or step.changed:
            await services.failed.keep(owner, mailbox, seq, message, Reason.EXPIRED, why)
