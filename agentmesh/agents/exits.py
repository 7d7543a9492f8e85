"""Keeps a ``sys.exit`` in a task that a turn has started from ending the whole process.

asyncio lets ``SystemExit`` out of the loop from whichever task raises it, so it must be caught in that task.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from agentmesh.errors import AgentError, describe

#: Inside a turn: what fails it.
fail_turn: ContextVar[Callable[[AgentError], None] | None] = ContextVar("fail_turn", default=None)


class _TaskFactory:
    """Guards the tasks that are made inside a turn. Any other is made as it was before."""

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        fail = fail_turn.get()
        job = _guarded(work, fail) if fail else work
        task = (
            self._previous(loop, job, **options)
            if self._previous
            else asyncio.Task(job, loop=loop, **options)
        )
        if fail:
            # One that is cancelled before it begins would leave its work never awaited.
            task.add_done_callback(lambda _: work.close())
        return task


def contain_exits() -> None:
    loop = asyncio.get_running_loop()
    if not isinstance(previous := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(previous))


async def _guarded(work: Coroutine[Any, Any, Any], fail: Callable[[AgentError], None]) -> Any:
    try:
        return await work
    except SystemExit as exit:
        fail(error := AgentError(describe(exit)))
        raise error from None
