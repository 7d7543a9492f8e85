"""Small additions to anyio's task groups."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import ClassVar, Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from agentmesh.errors import BusError, MeshError
from agentmesh.redaction import get_logger

log = get_logger("agentmesh")

T = TypeVar("T")


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group that is cancelled when its body ends, and lets a lone error out unwrapped.

    Of several that are all the mesh's own it lets out the first: one outage fails every task that meets it.
    """
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1 and not all(isinstance(each, MeshError) for each in group.exceptions):
            raise
        error = group.exceptions[0]
        raise error from error.__cause__


async def every(interval: float, chore: Callable[[], Awaitable[None]]) -> None:
    """Repeats a chore for good. An outage or a bug costs one round, not the process."""
    while True:
        await anyio.sleep(interval)
        try:
            await chore()
        except BusError as error:
            log.debug("%s was put off: %s", chore.__qualname__, error)
        except Exception:
            log.exception("%s failed", chore.__qualname__)


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled. Awaiting some other task that was raises the same error."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


class Apart(Generic[T]):
    """Work in a task of its own, which can be left behind, and which only its scope interrupts."""

    # The loop keeps only weak references to its tasks.
    _running: ClassVar[set[asyncio.Task[None]]] = set()

    def __init__(
        self,
        work: Callable[[], Awaitable[T]],
        scope: anyio.CancelScope,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.has_ended = False
        self._scope = scope
        self._error: BaseException | None = None
        self._on_end = on_end
        self._task = asyncio.create_task(self._run(work))
        self._running.add(self._task)

    def result(self) -> T:
        """Of work that has ended, and was not cancelled."""
        if self._error is not None:
            raise self._error
        return self._value

    async def cancel(self, patience: float | None) -> None:
        """Waits so long for its end, even in a cancelled scope."""
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task], timeout=patience)

    @classmethod
    async def run(cls, work: Callable[[], Awaitable[T]]) -> T:
        """For work that tidies up behind a shield: asyncio's own cancellation goes through anyio's."""
        apart = cls(work, anyio.CancelScope())
        try:
            await asyncio.wait([apart._task])
        except asyncio.CancelledError:
            await apart.cancel(None)
            raise
        return apart.result()

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self._value = await work()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._error = error
        finally:
            self.has_ended = True
            self._running.discard(self._task)
            self._on_end()


class Flag:
    """An event that can be set again. ``wait`` takes the setting with it."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiters: list[asyncio.Future[None]] = []

    def set(self, *_: object) -> None:
        self._is_set = True
        for waiter in self._waiters:
            _wake(waiter)

    async def wait(self, timeout: float) -> bool:
        """Whether it was set in time."""
        # Every `ask` waits on one, and a bare future costs a fraction of an event in a cancel scope.
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = loop.call_later(0 if self._is_set else timeout, _wake, waiter)
        self._waiters.append(waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiters.remove(waiter)
        was_set, self._is_set = self._is_set, False
        return was_set


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
