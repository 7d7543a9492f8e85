"""Typing, and drafts of the answer. They use only the calls that a chat can spare."""

from __future__ import annotations

import logging
from typing import Any, Protocol, TypeVar

from anyio import to_thread
from anyio.abc import TaskGroup

from agentmesh.connector import ConnectorError, Origin, Progress, Unavailable
from agentmesh.kit.pacing import Clock

__all__ = ["Drafts", "Screen"]

_Request = TypeVar("_Request")

_RETRY_SECONDS = 0.5


class Screen(Protocol[_Request]):
    """How one platform shows typing and drafts."""

    def takes_drafts(self, origin: Origin) -> bool:
        """Whether this chat sees the text so far. If not, it sees only typing."""

    def has_spare(self, origin: Origin) -> bool:
        """Whether a call now would keep no answer waiting."""

    def compose(self, progress: Progress) -> _Request:
        """What shows a progress of the kind ``typing`` or ``text``. It runs in a thread."""

    async def show(self, origin: Origin, request: _Request) -> None:
        """Makes one try, and a short one: an answer for the same chat may be waiting."""


class Drafts:
    """Each conversation's newest progress, which is shown when the chat has a call to spare."""

    def __init__(self, screen: Screen[Any], tasks: TaskGroup, clock: Clock, log: logging.Logger) -> None:
        self._screen = screen
        self._tasks = tasks
        self._clock = clock
        self._log = log
        #: What each conversation should be shown next. An entry lasts as long as the task that shows it.
        self._next: dict[str, Progress | None] = {}

    def show(self, progress: Progress) -> None:
        """Returns at once."""
        key = progress.origin.conversation
        waiting = self._next.get(key)
        if progress.kind == "idle":
            if waiting and waiting.turn == progress.turn:
                self._next[key] = None
        elif progress.kind == "typing" or self._is_draft(progress):
            if key not in self._next:
                self._tasks.start_soon(self._keep_showing, key)
            if not (waiting and waiting.kind == "text" and progress.kind == "typing"):
                self._next[key] = progress

    def clear(self, origin: Origin) -> None:
        """Forgets what was not shown yet: after the answer it would linger."""
        if origin.conversation in self._next:
            self._next[origin.conversation] = None

    def _is_draft(self, progress: Progress) -> bool:
        return (
            progress.kind == "text" and not progress.delegated and self._screen.takes_drafts(progress.origin)
        )

    async def _keep_showing(self, key: str) -> None:
        try:
            while progress := self._next[key]:
                if not self._screen.has_spare(progress.origin):
                    await self._clock.sleep(_RETRY_SECONDS)
                    continue
                request = await to_thread.run_sync(self._screen.compose, progress)
                # The answer may have come meanwhile.
                if self._next[key] and self._screen.has_spare(progress.origin):
                    if self._next[key] is progress:
                        self._next[key] = None
                    await self._screen.show(progress.origin, request)
        except (ConnectorError, Unavailable) as error:
            self._log.debug("Progress was not shown: %s", error)
        finally:
            del self._next[key]
