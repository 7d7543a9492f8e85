"""Follows a task's chain, and says what has changed in A2A's events."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from a2a.types import Artifact, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent

from agentmesh.chat import Progress
from agentmesh.result import Message, Result
from agentmesh.serve.a2a import view
from agentmesh.serve.a2a.tasks import Tasks

Event = Task | TaskStatusUpdateEvent | TaskArtifactUpdateEvent
Send = Callable[[Event], Awaitable[None]]

_BETWEEN_SIGNS_OF_WORK = 5.0


def has_ended(task: Task) -> bool:
    return task.status.state not in (TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED)


def is_settled(task: Task) -> bool:
    """Whether it is the caller's move."""
    return task.status.state != TaskState.TASK_STATE_WORKING


async def follow(
    tasks: Tasks, task: Task, until: Callable[[Task], bool], events: Events | None = None
) -> Task:
    if until(task):
        return task
    async with tasks.client.follow(task.id) as updates:
        async for update in updates:
            if isinstance(update, Progress):
                if events:
                    await events.progress(update)
            elif isinstance(update, Result) or _may_change_state(update, task):
                task = await tasks.get(task.id)
                if events:
                    await events.change_to(task)
                if until(task):
                    break
    return task


def _may_change_state(message: Message, task: Task) -> bool:
    return message.question is not None or is_settled(task)


class Events:
    """One stream. The reply comes as it is written, and is replaced if it turns out otherwise."""

    def __init__(self, task: Task, send: Send) -> None:
        self._task = task
        self._send = send
        self._text = _reply_of(task)
        self._last_sign = time.monotonic()

    async def progress(self, progress: Progress) -> None:
        if progress.kind in ("typing", "idle"):
            return
        if progress.kind == "text" and not progress.delegated and (draft := progress.text.strip()):
            if draft != self._text:
                await self._show(draft, is_last=False)
        elif not is_settled(self._task) and time.monotonic() - self._last_sign > _BETWEEN_SIGNS_OF_WORK:
            # What tools and other agents do is not the partner's to see, but it must not look idle.
            await self._status(self._task)

    async def change_to(self, task: Task) -> None:
        if has_ended(task):
            if (text := _reply_of(task)) or self._text:
                await self._show(text, is_last=True)
            for artifact in task.artifacts:
                if artifact.artifact_id != view.REPLY:
                    await self._artifact(artifact, append=False, is_last=True)
        before, now = self._task.status, task.status
        if (before.state, before.message.message_id) != (now.state, now.message.message_id):
            await self._status(task)

    async def _show(self, text: str, *, is_last: bool) -> None:
        goes_on = bool(self._text) and text.startswith(self._text)
        piece, self._text = text.removeprefix(self._text), text
        await self._artifact(view.reply(piece), append=goes_on, is_last=is_last)

    async def _artifact(self, artifact: Artifact, *, append: bool, is_last: bool) -> None:
        task = self._task
        await self._send(
            TaskArtifactUpdateEvent(
                task_id=task.id,
                context_id=task.context_id,
                artifact=artifact,
                append=append,
                last_chunk=is_last,
            )
        )

    async def _status(self, task: Task) -> None:
        self._task, self._last_sign = task, time.monotonic()
        await self._send(
            TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)
        )


def _reply_of(task: Task) -> str:
    return "".join(
        artifact.parts[0].text for artifact in task.artifacts if artifact.artifact_id == view.REPLY
    )
