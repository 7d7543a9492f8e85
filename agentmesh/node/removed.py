"""What becomes of the mail of an agent or channel that a reload has removed."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import anyio

from agentmesh.bus.mail.handling import Claim, Postponed
from agentmesh.bus.mail.mailboxes import Owner, chat_mailbox
from agentmesh.bus.records.codec import Unreadable
from agentmesh.bus.roll_call import call_the_roll
from agentmesh.envelope import Envelope
from agentmesh.errors import BusError, Reason
from agentmesh.hosting.services import Services
from agentmesh.routing import notices
from agentmesh.tasks import background

_LOOK_EVERY = 1.0
_MAILBOXES_AT_ONCE = 16


class RemovedMail:
    """Reads an owner's mailboxes while no node has that owner, and sets each message aside.

    It stays, since more can come: the result of a task that the agent handed over, or a late reply.
    """

    def __init__(self, services: Services, owner: Owner, node: str) -> None:
        self._services = services
        self._bus = services.bus
        self._owner = owner
        self._node = node

    async def run(self) -> None:
        while True:
            with suppress(BusError):
                if not (self._is_declared or await self._runs_elsewhere()):
                    await self._read_until_it_returns()
            await anyio.sleep(_LOOK_EVERY)

    @property
    def _is_declared(self) -> bool:
        return self._owner in self._bus.roster.declared

    async def _runs_elsewhere(self) -> bool:
        """Nodes of one file share a declaration, and may not all have reloaded."""
        others = [node for node in await call_the_roll(self._bus) if node.id != self._node]
        return any(Owner(c.role, c.name) == self._owner for node in others for c in node.connectors)

    async def _read_until_it_returns(self) -> None:
        reader = self._bus.reader(self._owner, self._set_aside, _MAILBOXES_AT_ONCE, lambda: True)
        async with background() as tasks:
            await tasks.start(reader.run)
            while not self._is_declared:
                await anyio.sleep(_LOOK_EVERY)
            await reader.drain(_LOOK_EVERY)

    async def _set_aside(self, claim: Claim) -> None:
        owner, failed = self._owner, self._services.failed
        if self._is_declared:
            raise Postponed
        try:
            message = await self._bus.files.unpack(Envelope, claim.data)
            if owner.role == "agent":
                # The agent's return cancels this, and it must not run a message that is also kept to retry.
                await self._bus.to_the_end(partial(self._end_turn, claim, message))
            elif (via := message.origin.via) and via != owner.name:
                # It was only this bot's turn to speak in the group.
                await self._bus.mailboxes.post(chat_mailbox(via, message.origin.conversation), message)
            else:
                await failed.set_aside(
                    owner, claim, message, Reason.UNDELIVERABLE, notices.removed(via or "")
                )
        except Unreadable as error:
            await failed.set_aside(owner, claim, None, error.reason, str(error))

    async def _end_turn(self, claim: Claim, message: Envelope) -> None:
        engine, reason, why = self._services.engine, Reason.UNKNOWN_AGENT, notices.removed(self._owner.name)
        entry, _ = await self._bus.chains.head(message.chain)
        if entry and message.id not in entry.chain.open:
            # Whoever closed it may have got no further.
            await engine.recover(message.chain)
        else:
            await self._services.failed.keep(self._owner, claim.mailbox, claim.seq, message, reason, why)
            await engine.refuse(message, reason, why)
        if message.blocker:
            await engine.waits.remove(message)
