"""A2A's methods, for the SDK's dispatcher."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
    TaskStatus,
)
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
)
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_history_length,
    validate_page_size,
)

from agentmesh.builtin.a2a import links
from agentmesh.builtin.a2a.parts import Content
from agentmesh.client.streams import relayed
from agentmesh.envelope import MAX_ID_LENGTH
from agentmesh.errors import BusError, describe, innermost
from agentmesh.redaction import get_logger
from agentmesh.serve.a2a import view
from agentmesh.serve.a2a.tasks import Tasks
from agentmesh.serve.a2a.updates import Event, Events, Send, follow, has_ended, is_settled

log = get_logger("agentmesh")

_PAGE_SIZE = 50


@contextmanager
def _discreetly(params: Any) -> Iterator[None]:
    """Checks a request. The SDK would give the caller the text of any error in what follows."""
    validate_proto_required_fields(params)
    try:
        yield
    except Exception as raised:
        if isinstance(error := innermost(raised), A2AError):
            raise error from None
        log.error("An A2A call failed: %s", describe(error), exc_info=not isinstance(error, BusError))
        raise InternalError("The mesh can't do that now. It is safe to send the same again.") from None


class Handler(RequestHandler):
    """Serves one request. Hanging up cancels no task."""

    def __init__(self, tasks: Tasks, fetch_from: Sequence[str]) -> None:
        self._tasks = tasks
        self._fetch = partial(links.fetch, allowed=fetch_from)

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with _discreetly(params):
            task = await self._receive(params)
            if not params.configuration.return_immediately:
                task = await follow(self._tasks, task, is_settled)
            return apply_history_length(task, params.configuration)

    def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async def produce(send: Send) -> None:
            with _discreetly(params):
                task = apply_history_length(await self._receive(params), params.configuration)
                await self._stream(task, is_settled, send)

        return relayed(produce)

    def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async def produce(send: Send) -> None:
            with _discreetly(params):
                if has_ended(task := await self._tasks.get(params.id)):
                    raise UnsupportedOperationError("That task has ended. GetTask gives it.")
                await self._stream(task, has_ended, send)

        return relayed(produce)

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        with _discreetly(params):
            validate_history_length(params)
            return apply_history_length(await self._tasks.get(params.id), params)

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        with _discreetly(params):
            return await self._tasks.cancel(params.id)

    async def on_list_tasks(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        with _discreetly(params):
            size = params.page_size if params.HasField("page_size") else _PAGE_SIZE
            validate_page_size(size)
            validate_history_length(params)
            last = decode_list_tasks_cursor(params.page_token) if params.page_token else None
            if params.page_token and last is None:
                raise InvalidParamsError("That pageToken is not one of this server's.")
            found = [
                ListTasksCursor(view.changed_at(chain), chain.id)
                for chain in await self._tasks.chains(params.context_id)
                if params.status in (TaskState.TASK_STATE_UNSPECIFIED, view.state(chain))
                and view.changed_at(chain) >= params.status_timestamp_after.ToNanoseconds()
            ]
            found.sort(key=ListTasksCursor.sort_key, reverse=True)
            rest = [place for place in found if last is None or place.sort_key() < last.sort_key()]
            get = partial(self._tasks.get, with_files=params.include_artifacts)
            return ListTasksResponse(
                tasks=[apply_history_length(await get(place.task_id), params) for place in rest[:size]],
                next_page_token=encode_list_tasks_cursor(rest[size - 1]) if len(rest) > size else "",
                page_size=size,
                total_size=len(found),
            )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("There is no card but the public one.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _receive(self, params: SendMessageRequest) -> Task:
        message = params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        if message.role != Role.ROLE_USER:
            raise InvalidParamsError("A message to an agent has the role ROLE_USER.")
        if max(len(message.message_id), len(message.context_id)) > MAX_ID_LENGTH:
            raise InvalidParamsError(f"A messageId or contextId may have {MAX_ID_LENGTH} characters.")
        return await (self._tasks.answer if message.task_id else self._tasks.begin)(message, self._read)

    async def _read(self, message: Message) -> Content:
        content = Content()
        await content.add(message.parts, self._fetch)
        for name, _, why in content.missing:
            raise InvalidParamsError(f"{name} was not fetched, since {why}. Send its bytes as `raw`.")
        if not (content.text.strip() or content.files):
            raise InvalidParamsError("The message has no text, data or file.")
        return content

    async def _stream(self, task: Task, until: Callable[[Task], bool], send: Send) -> None:
        # Clients wait for an update that ends the stream, however quick the agent was.
        if until(task) and task.status.state != TaskState.TASK_STATE_REJECTED:
            status = TaskStatus(state=TaskState.TASK_STATE_WORKING, timestamp=task.status.timestamp)
            opening = Task(id=task.id, context_id=task.context_id, history=task.history, status=status)
            await send(opening)
            await Events(opening, send).change_to(task)
        else:
            await send(task)
            await follow(self._tasks, task, until, Events(task, send))
