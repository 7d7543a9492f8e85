"""One turn of an ``a2a`` agent: one task at the peer, however often the turn is run."""

from __future__ import annotations

import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any, cast

import anyio
import attrs
from a2a.client import Client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
)
from a2a.utils.errors import A2AError

from agentmesh.builtin.a2a import notes, parts
from agentmesh.builtin.a2a.peer import began_nothing, explain, is_passing
from agentmesh.builtin.a2a.remote_task import RemoteTask
from agentmesh.connector import AgentError, Attachment, Turn, Unavailable

_FIRST_POLL = 0.05
_SLOWEST_POLL = 3.0
_TIME_TO_CANCEL = 10.0
_TASKS_TO_SEARCH = 100


@attrs.define(kw_only=True)
class _Record:
    """What a session remembers. It is written before each message is sent."""

    context: str = ""
    #: The turn that may have sent its request, and the task that came of it.
    turn: str = ""
    task: str = ""
    #: The questions that were put to the person: the id, the words and the options.
    asked: list[list[Any]] = attrs.Factory(list)


class Call:
    """Sends a turn's request, and stays with the task until it has ended or asks in vain."""

    def __init__(self, client: Client, turn: Turn) -> None:
        self._client = client
        self._turn = turn
        self._record = _Record()
        self._remote = RemoteTask()

    async def make(self, text: str) -> RemoteTask:
        self._record = _Record(**await self._turn.memory.get("a2a") or {})
        try:
            await self._begin(text)
            await self._wait()
            while self._remote.asks and await self._answer():
                await self._wait()
        except Unavailable:
            raise
        except BaseException as error:
            if not self._turn.will_rerun:
                await self._cancel()
            if isinstance(error, A2AError):
                raise AgentError(explain(error)) from None
            raise
        await self._cancel()
        return self._remote

    async def _begin(self, text: str) -> None:
        is_rerun = self._record.turn == self._turn.id
        try:
            if is_rerun and (task := await self._find()):
                await self._take(StreamResponse(task=task))
                await self._ask_again()
                return
        except A2AError as error:
            raise Unavailable(explain(error)) if is_passing(error) else error from None
        await self._note(_Record(context=self._record.context, turn=self._turn.id))
        try:
            await self._send(text, self._turn.attachments)
        except A2AError as error:
            if began_nothing(error) and not is_rerun:
                await self._note(_Record(context=self._record.context))
            # The next attempt looks for the task first. A peer that breaks down twice fails the turn.
            if began_nothing(error) or (is_passing(error) and not is_rerun):
                raise Unavailable(explain(error)) from None
            raise
        if self._remote.is_open and not self._remote.task.id:
            raise AgentError("It answered with neither a task nor a message.")

    async def _find(self) -> Task | None:
        """The task that this turn's request began, also where its id never arrived."""
        if self._record.task:
            return await self._client.get_task(GetTaskRequest(id=self._record.task))
        request = ListTasksRequest(context_id=self._record.context, page_size=_TASKS_TO_SEARCH)
        try:
            tasks = (await self._client.list_tasks(request)).tasks
        except NotImplementedError:  # A2A 0.3 lists nothing.
            return None
        except A2AError as error:
            if is_passing(error):
                raise
            return None
        for task in tasks:
            if any(message.message_id == self._message_id(0) for message in task.history):
                return await self._client.get_task(GetTaskRequest(id=task.id))
        return None

    async def _send(self, text: str, files: Sequence[Attachment]) -> None:
        """Raises only if nothing came back. After that, the task can be asked how it is."""
        message = Message(
            message_id=self._message_id(len(self._record.asked)),
            role=Role.ROLE_USER,
            context_id=self._record.context,
            task_id=self._record.task,
            parts=parts.of_message(text, files),
            metadata=notes.metadata(hopsLeft=self._turn.hops_left, turnsLeft=self._turn.turns_left),
        )
        events = self._client.send_message(SendMessageRequest(message=message))
        has_heard = False
        try:
            async with aclosing(cast("AsyncGenerator[StreamResponse]", events)) as stream:
                async for event in stream:
                    await self._take(event)
                    has_heard = bool(self._remote.task.id)
                    if not self._remote.is_at_work:
                        break
        except A2AError as error:
            if not (has_heard and is_passing(error)):
                raise

    async def _wait(self) -> None:
        """For a peer that doesn't stream, and after a stream has broken. The turn's own clock ends it."""
        pause = _FIRST_POLL
        while self._remote.is_at_work:
            await anyio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL)
            await self._refresh()

    async def _refresh(self) -> None:
        try:
            task = await self._client.get_task(GetTaskRequest(id=self._record.task))
        except A2AError as error:
            if not is_passing(error):
                raise
        else:
            if task != self._remote.task:
                await self._take(StreamResponse(task=task))

    async def _take(self, event: StreamResponse) -> None:
        self._remote.take(event)
        task, record = self._remote.task, self._record
        if (task.id, task.context_id or record.context) != (record.task, record.context):
            await self._note(attrs.evolve(record, task=task.id, context=task.context_id or record.context))
        if self._remote.is_at_work:
            await self._turn.progress(self._remote.draft)

    async def _answer(self) -> bool:
        """False if nobody answers."""
        remote = self._remote
        id, (question, options) = remote.question_id, remote.question
        answer = await self._turn.ask_user(question, options or None)
        if answer is None:
            return False
        await self._note(attrs.evolve(self._record, asked=[*self._record.asked, [id, question, options]]))
        while True:
            try:
                remote.answered = id
                await self._send(answer, answer.attachments)
                return True
            except A2AError as error:
                # It may have taken the answer after all, or have stopped waiting for one.
                await self._refresh()
                if not (remote.asks and remote.question_id == id):
                    return True
                if not is_passing(error):
                    raise
            await anyio.sleep(_SLOWEST_POLL)

    async def _ask_again(self) -> None:
        """A rerun gets its answers in the order of asking, so it must pass those that the peer has had."""
        asked = self._record.asked
        if asked and self._remote.asks and asked[-1][0] == self._remote.question_id:
            asked.pop()
        for _, question, options in asked:
            await self._turn.ask_user(question, options or None)

    async def _cancel(self) -> None:
        if self._record.turn != self._turn.id or not self._remote.is_open:
            return
        with anyio.move_on_after(_TIME_TO_CANCEL, shield=True), suppress(A2AError):
            if id := self._record.task or (await self._find() or Task()).id:
                await self._client.cancel_task(CancelTaskRequest(id=id))

    async def _note(self, record: _Record) -> None:
        self._record = record
        await self._turn.memory.put("a2a", attrs.asdict(record))

    def _message_id(self, number: int) -> str:
        """The same on a rerun, so that the peer can tell a repeat."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"agentmesh:{self._turn.id}:{number}"))
