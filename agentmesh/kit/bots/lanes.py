"""Takes events in: in order within each chat, and with no chat waiting for another."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable, Hashable

import anyio
from anyio.abc import TaskGroup

from agentmesh.connector import BusError, Unavailable
from agentmesh.kit.events import skipping
from agentmesh.kit.pacing import Clock

__all__ = ["Lanes"]

_Job = Callable[[], Awaitable[object]]

MAX_WAITING = 1000
_LONGEST_PAUSE = 30


class Lanes:
    """A queue of jobs for each chat, away from the loop that reads the events.

    A job runs again after ``BusError`` or ``Unavailable``, and is skipped if its event is malformed. Any
    other error ends ``tasks``.
    """

    def __init__(self, tasks: TaskGroup, clock: Clock, log: logging.Logger) -> None:
        self._tasks = tasks
        self._clock = clock
        self._log = log
        self._lanes: dict[Hashable, deque[tuple[int, _Job]]] = {}
        self._room = anyio.Semaphore(MAX_WAITING)
        self._added = 0
        #: Each with the number of jobs that were added before it.
        self._marks: dict[int, _Job] = {}
        self._is_saving = False

    async def add(self, chat: Hashable, job: _Job) -> None:
        """Returns at once, unless ``MAX_WAITING`` jobs wait."""
        await self._room.acquire()
        if chat not in self._lanes:
            self._lanes[chat] = deque()
            self._tasks.start_soon(self._work, chat)
        self._lanes[chat].append((self._added, job))
        self._added += 1

    def mark(self, save: _Job) -> None:
        """Runs ``save`` once every job that was added so far is done. A later mark may run in its place."""
        self._marks[self._added] = save
        self._save_soon()

    async def _work(self, chat: Hashable) -> None:
        lane = self._lanes[chat]
        while lane:
            await self._finish(lane[0][1])
            lane.popleft()
            self._room.release()
            self._save_soon()
        del self._lanes[chat]

    def _save_soon(self) -> None:
        if self._marks and not self._is_saving:
            self._is_saving = True
            self._tasks.start_soon(self._save)

    async def _save(self) -> None:
        while save := self._take_mark():
            await self._finish(save)
        self._is_saving = False

    def _take_mark(self) -> _Job | None:
        """The latest that is due. Of the marks that wait for the same jobs, only the last is kept."""
        open_jobs = sorted(number for lane in self._lanes.values() for number, _ in lane)
        latest = {bisect_left(open_jobs, before): before for before in self._marks}
        self._marks = {before: self._marks[before] for before in latest.values()}
        return self._marks.pop(latest[0]) if 0 in latest else None

    async def _finish(self, job: _Job) -> None:
        pause = 1.0
        while True:
            try:
                with skipping(self._log):
                    await job()
                return
            except (BusError, Unavailable) as error:
                self._log.warning("An event is not taken in yet. %s", error)
                await self._clock.sleep(max(pause, getattr(error, "retry_after", None) or 0))
                pause = min(2 * pause, _LONGEST_PAUSE)
