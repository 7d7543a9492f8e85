"""What a mailbox hands to whoever deals with its messages."""

from __future__ import annotations

from collections.abc import Callable

import anyio
import attrs

from agentmesh.routing.fresh_starts import SessionState


class Places:
    """One for each of an owner's messages that may be handled at once."""

    def __init__(self, size: int) -> None:
        self.free = anyio.Semaphore(size, fast_acquire=True)
        self._size = size
        self._too_many = 0

    def resize(self, size: int) -> None:
        """Places that are in use stay so, and those over the new size go as they are given back."""
        before, self._size = self._size, size
        for _ in range(size - before):
            self.give_back()
        for _ in range(before - size):
            if self.free.value:
                self.free.acquire_nowait()
            else:
                self._too_many += 1

    def give_back(self) -> None:
        if self._too_many:
            self._too_many -= 1
        else:
            self.free.release()


class Slot:
    """One of an owner's places for a running turn, which a turn gives up while it waits for another."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self.held = False
        self._closed = False

    def try_take(self) -> bool:
        if not self.held and not self._closed and self._places.free.value:
            self._places.free.acquire_nowait()
            self.held = True
        return self.held

    async def take(self) -> None:
        if not self.try_take() and not self._closed:
            await self._places.free.acquire()
            if self.held or self._closed:
                self._places.give_back()
            else:
                self.held = True

    def give_up(self) -> None:
        if self.held:
            self.held = False
            self._places.give_back()

    def close(self) -> None:
        self.give_up()
        self._closed = True

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.close()


@attrs.define
class Claim:
    """A message, and the right to deal with it. When the handler returns, the mailbox moves past it."""

    mailbox: str
    seq: int
    data: bytes
    attempt: int
    #: Whether the session was reset before this message.
    reset: bool
    #: False only if no chain was stopped while this message was in the mailbox, and it is surely no repeat.
    maybe_stopped: bool
    #: What the handler leaves here is stored together with the mailbox's progress.
    session: SessionState | None
    slot: Slot
    #: The cursor's. What the handler leaves here is stored even if it postpones the message.
    offered_until: float = 0.0
    #: Cancelled when the lock is lost or the process stops. For the part that may be cut off.
    scope: anyio.CancelScope = attrs.Factory(anyio.CancelScope)
    is_cut_off: bool = False
    #: For a handler that runs that part in another task.
    on_cut_off: Callable[[], None] | None = None

    def cut_off(self) -> None:
        self.is_cut_off = True
        self.scope.cancel()
        if self.on_cut_off:
            self.on_cut_off()


class Postponed(Exception):
    """From a handler: nothing was done, so offer the message again later.

    With a ``peer``, it waits for that peer's return, and is worth waiting for ``patience`` more seconds.
    With a ``delay``, it is offered again after exactly that many.
    """

    def __init__(self, peer: str | None = None, patience: float = 0.0, delay: float | None = None) -> None:
        self.delay = delay
        self.peer = peer
        self.patience = patience


class CutOff(Exception):
    """From a handler: it was interrupted, and the attempt counts."""
