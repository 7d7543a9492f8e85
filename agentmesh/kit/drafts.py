"""Typing, and drafts of the answer in direct chats. They use only what the budget can spare."""

from __future__ import annotations

import zlib

from anyio import to_thread
from anyio.abc import TaskGroup

from agentmesh.connector import ConnectorError, Origin, Progress, Unavailable
from agentmesh_telegram.api import Json, Refusal
from agentmesh_telegram.bot import Bot
from agentmesh_telegram.markdown import render
from agentmesh_telegram.styled import MAX_UNITS, split

_RETRY_SECONDS = 0.5
# Bounds the work of rendering the whole text for each draft.
_DRAFT_LENGTH = 4 * MAX_UNITS
# An answer for the same chat waits for the call to end.
_PATIENCE_SECONDS = 5


class Presence:
    def __init__(self, bot: Bot, tasks: TaskGroup) -> None:
        self._bot = bot
        self._tasks = tasks
        #: What each conversation should be shown next. An entry lasts as long as the task that shows it.
        self._next: dict[str, Progress | None] = {}
        self._drafts = True

    def show(self, progress: Progress) -> None:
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
        direct = progress.origin.group is None and not progress.delegated
        return self._drafts and direct and progress.kind == "text"

    async def _keep_showing(self, key: str) -> None:
        try:
            while progress := self._next[key]:
                address = self._bot.address(progress.origin)
                if not self._bot.budget.has_spare(address["chat_id"]):
                    await self._bot.clock.sleep(_RETRY_SECONDS)
                    continue
                method, parameters = await to_thread.run_sync(_request, progress)
                # The answer may have come meanwhile.
                if self._next[key] and self._bot.budget.has_spare(address["chat_id"]):
                    if self._next[key] is progress:
                        self._next[key] = None
                    await self._bot.call_once(method, address | parameters, patience=_PATIENCE_SECONDS)
        except (ConnectorError, Unavailable) as error:
            if isinstance(error, Refusal) and error.code == 404:
                # A self-hosted server from before drafts.
                self._drafts = False
            self._bot.context.log.debug("Progress was not shown: %s", error)
        finally:
            del self._next[key]


def _request(progress: Progress) -> tuple[str, Json]:
    if progress.kind == "text" and (chunks := [*split(render(progress.text[:_DRAFT_LENGTH]))]):
        draft_id = zlib.crc32(progress.turn.encode()) // 2 or 1
        return "sendMessageDraft", {"draft_id": draft_id, **chunks[-1].parameters()}
    return "sendChatAction", {"action": "typing"}
