"""A channel whose people are played by a test."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

import anyio
import attrs

from agentmesh import values
from agentmesh.connector import (
    Approval,
    ChannelConnector,
    ChannelTraits,
    Inbound,
    Inbox,
    Outbound,
    Progress,
    Verdict,
)

#: Seconds that a wait may take before it fails.
PATIENCE = 60.0


@attrs.define(kw_only=True, eq=False, slots=False)
class TestChannel(ChannelConnector):
    """A channel for tests. It says what it is told to, and keeps all that the mesh gives it."""

    __test__: ClassVar[bool] = False
    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True)

    self_id: str = attrs.field(default="", converter=values.an_id)
    username: str = ""
    groups: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    #: The answer to every approval, or a function, plain or async, that gives it.
    approve: Verdict | Callable[[Approval], Verdict | Awaitable[Verdict]] = False

    sent: list[Outbound] = attrs.field(init=False, factory=list)
    progress: list[Progress] = attrs.field(init=False, factory=list)
    approvals: list[Approval] = attrs.field(init=False, factory=list)
    _inbox: Inbox | None = attrs.field(init=False, default=None)
    _changed: anyio.Event = attrs.field(init=False, factory=anyio.Event)

    async def say(self, text: str, peer: int | str = "ann", **fields: Any) -> str | None:
        """Submits a message once the channel listens, and returns its chain's id if it began one.

        The other keywords are the fields of ``Inbound``, such as ``group``, ``id`` and ``attachments``.
        """
        with anyio.move_on_after(PATIENCE):
            while self._inbox is None:
                await self._changed.wait()
        if self._inbox is None:
            raise TimeoutError("The channel is not listening. Add it to a mesh and enter that mesh.")
        return await self._inbox.submit(Inbound(text=text, peer=peer, **fields))

    async def wait_for(
        self,
        predicate: Callable[[Outbound], object] = lambda message: True,
        count: int = 1,
        *,
        timeout: float = PATIENCE,
    ) -> list[Outbound]:
        """Waits until at least ``count`` of the messages ever sent fit, and returns all that do."""
        with anyio.move_on_after(timeout):
            while len(found := [message for message in self.sent if predicate(message)]) < count:
                await self._changed.wait()
            return found
        listing = "".join(f"\n  {m.kind} from {m.sender}: {m.text[:200]!r}" for m in self.sent)
        raise TimeoutError(
            f"Waited for {count} fitting messages, got {len(found)}. Sent:{listing or ' none'}"
        )

    async def listen(self, inbox: Inbox) -> None:
        await inbox.announce(self_id=self.self_id, username=self.username, groups=self.groups)
        self._inbox = inbox
        self._notify()
        try:
            await anyio.sleep_forever()
        finally:
            self._inbox = None

    async def send(self, message: Outbound) -> None:
        self.sent.append(message)
        self._notify()

    async def show_progress(self, progress: Progress) -> None:
        self.progress.append(progress)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self.approvals.append(approval)
        answer = self.approve(approval) if callable(self.approve) else self.approve
        return await answer if inspect.isawaitable(answer) else answer

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
