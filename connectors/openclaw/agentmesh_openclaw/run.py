"""One run of OpenClaw's agent, followed to its end across lost sockets and restarts."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup

from agentmesh.connector import (
    AgentError,
    Attachment,
    BusError,
    Kind,
    Reason,
    Refused,
    Turn,
    Unavailable,
    innermost,
)
from agentmesh.hosts import LONGEST_WAIT
from agentmesh_openclaw import approvals, questions
from agentmesh_openclaw.connection import Connection, ConnectionLost
from agentmesh_openclaw.frames import Frame, count_at, list_at, message_text, text_at
from agentmesh_openclaw.gateway import Gateway
from agentmesh_openclaw.outcome import Aborted, Transcript, is_pending, reply_in_response, was_aborted
from agentmesh_openclaw.record import Record
from agentmesh_openclaw.spending import Tally

Relay = Callable[[Frame, Turn, Gateway], Coroutine[Any, Any, None]]

_MESH_TOOL_PREFIX = "agentmesh__"
_POLL_SECONDS = 1.0
_HISTORY = {"limit": 200, "maxChars": 500_000}
_LATEST_ROWS, _ALL_ROWS = 50, 1000
# A busy gateway takes many seconds over its history. A cancelled turn keeps its session for a minute.
_LAST_READ_SECONDS, _LAST_WRITE_SECONDS = 55, 5


class Run:
    """One turn as a run in the gateway, followed to its end."""

    def __init__(
        self, gateway: Gateway, turn: Turn, session_key: str, record: Record, approver: Gateway | None = None
    ) -> None:
        self._gateway = gateway
        self._approver = approver
        self._turn = turn
        self._session_key = session_key
        self._record = record
        self._id = record.id
        #: Ours, and any under which the gateway has resumed the run after a crash.
        self._ids = {record.id}
        self._listening = ExitStack()
        self._tool_events: set[tuple[str, int]] = set()
        self._tool_event = anyio.Event()
        self._until_aborted = anyio.CancelScope()
        self._tasks: TaskGroup | None = None
        #: The ids of OpenClaw's questions and approvals that have been passed on.
        self._relayed: set[str] = set()
        #: The calls of either ``ask_user``, OpenClaw's or the mesh's, that still wait.
        self._asking: set[str] = set()
        self._tally = Tally(record.told)
        #: In milliseconds, by the gateway's clock; 0 if it has not said.
        self._accepted_at = 0

    async def reply(self, *, sent_before: bool) -> str:
        """Runs the turn, or with ``sent_before`` picks it up. Cancelling this aborts the run."""
        self._turn.tools.bind(self._session_key)
        try:
            reply = await self._attend(sent_before)
        except (anyio.get_cancelled_exc_class(), Refused):
            await self.abandon()
            raise
        except AgentError:
            await self._count_last(from_history=True)
            raise
        # With protocol 3 only the history has the cost.
        connection = self._gateway.open_connection
        await self._count_last(from_history=connection is not None and connection.hello.protocol == 3)
        return reply

    async def abandon(self) -> None:
        """Aborts the run, and counts what it used. Works while being cancelled."""
        await self._gateway.abort(self._session_key, self._ids)
        await self._count_last(from_history=True)
        # After a shutdown the turn runs again, and finds this run.
        with anyio.move_on_after(_LAST_WRITE_SECONDS, shield=True), suppress(BusError):
            await self._note(told=self._tally.told)

    async def _attend(self, sent: bool) -> str:
        """Follows the run, and meanwhile takes its events and its questions."""
        try:
            with self._until_aborted:
                async with anyio.create_task_group() as self._tasks:
                    self._tasks.start_soon(self._keep_up_with_tools)
                    with self._listening:
                        self._listen(self._id)
                        reply = await self._follow(sent)
                    self._tasks.cancel_scope.cancel()
                return reply
        except ExceptionGroup as errors:
            raise innermost(errors) from None
        raise Aborted

    async def _keep_up_with_tools(self) -> None:
        """A loop of tools is counted as it goes, so that a budget can end it."""
        while True:
            await self._tool_event.wait()
            self._tool_event = anyio.Event()
            await self._note(is_asking=bool(self._asking))
            await self._read_figures(_LATEST_ROWS)
            await self._count()

    async def _note(self, **changes: Any) -> None:
        if (record := attrs.evolve(self._record, **changes)) != self._record:
            self._record = record
            await record.store(self._turn)

    async def _read_figures(self, rows: int) -> None:
        if connection := self._gateway.open_connection:
            params = {"sessionKey": self._session_key, "limit": rows, "maxChars": 100}
            with suppress(ConnectionLost, Unavailable):
                history = await connection.call("chat.history", params)
                self._tally.read_history(history, self._ids, since=self._accepted_at)

    async def _count(self) -> None:
        if news := self._tally.news():
            await self._turn.spend(**news)

    async def _count_last(self, *, from_history: bool) -> None:
        """The run is over, so a budget that is used up has nothing left to stop."""
        if from_history:
            with anyio.move_on_after(_LAST_READ_SECONDS, shield=True):
                await self._read_figures(_ALL_ROWS)
        with anyio.move_on_after(_LAST_WRITE_SECONDS, shield=True), suppress(Refused):
            await self._count()

    def _claim(self, run_id: str) -> None:
        if run_id not in self._ids:
            self._ids.add(run_id)
            self._listen(run_id)

    def _listen(self, run_id: str) -> None:
        self._listening.enter_context(self._gateway.listening(run_id, self._on_event))
        if self._approver:
            self._listening.enter_context(self._approver.listening(run_id, self._on_approvers_event))

    async def _follow(self, sent: bool) -> str:
        while True:
            connection = await self._gateway.connection(patient=sent)
            try:
                return await (self._recover(connection) if sent else self._start(connection))
            except ConnectionLost:
                sent = True
            except Unavailable:
                if not sent:
                    raise
                await anyio.sleep(_POLL_SECONDS)

    async def _start(self, connection: Connection) -> str:
        # Not chat.send, which obeys commands in the text and merges messages to a busy session.
        async with connection.request("agent", self._params(connection)) as next_response:
            while is_pending(response := await next_response()):
                self._on_accepted(response)
        return self._ended_with(response)

    def _ended_with(self, response: Frame) -> str:
        self._tally.read_response(response)
        return reply_in_response(response)

    async def _recover(self, connection: Connection) -> str:
        """Finds the reply of a request whose responses went to a socket that is gone."""
        # So did the run's tool events. Subscribers get them as session.tool.
        await connection.call("sessions.subscribe", {})
        while (transcript := await self._transcript(connection)).is_running:
            self._claim(transcript.active_run or self._id)
            await self._find_requests(connection)
            await self._wait_for_end(connection, seconds=3)
        # Read twice: a run that ends during a reading gets its status in, but not its last row.
        if reply := transcript.reply() or (await self._transcript(connection)).reply():
            await self._read_figures(_ALL_ROWS)
            return reply

        # Asking again is safe: the gateway starts the run if it never had it, and else repeats its result.
        # (agent.wait has the reply too, but cuts it at 4096 characters.)
        while True:
            async with connection.request("agent", self._params(connection)) as next_response:
                response = await next_response()
            if not is_pending(response):
                return self._ended_with(response)
            self._on_accepted(response)
            while not await self._wait_for_end(connection, seconds=30):
                pass

    async def _find_requests(self, connection: Connection) -> None:
        """The questions and approvals that came while no socket of ours was there."""
        if connection.hello.takes_questions:
            for request in list_at(await connection.call("question.list", {}), "questions"):
                if text_at(request, "runId") in self._ids and text_at(request, "status") == "pending":
                    self._relay(questions.relay, request, self._gateway)
        if self._approver and (line := self._approver.open_connection):
            async with line.request("exec.approval.list", {}) as next_response:
                for request in list_at(await next_response(), "payload"):
                    if text_at(request, "request", "runId") in self._ids:
                        self._relay(approvals.relay, request, self._approver)

    def _relay(self, relay: Relay, request: Frame, gateway: Gateway) -> None:
        assert self._tasks is not None
        if text_at(request, "id") not in self._relayed:
            self._relayed.add(text_at(request, "id"))
            self._tasks.start_soon(relay, request, self._turn, gateway)

    async def _on_approvers_event(self, name: str, event: Frame) -> None:
        if name == "exec.approval.requested" and self._approver:
            self._relay(approvals.relay, event, self._approver)

    async def _transcript(self, connection: Connection) -> Transcript:
        history = await connection.call("chat.history", {"sessionKey": self._session_key, **_HISTORY})
        return Transcript(history, self._id)

    async def _wait_for_end(self, connection: Connection, *, seconds: int) -> bool:
        """Whether the run has ended. To the gateway, a run that it doesn't know is one that hasn't."""
        earliest = anyio.current_time() + _POLL_SECONDS
        state = await connection.call("agent.wait", {"runId": self._id, "timeoutMs": seconds * 1000})
        if was_aborted(state):
            raise Aborted
        await anyio.sleep_until(earliest)
        return state.get("status") in ("ok", "error") or "endedAt" in state

    def _params(self, connection: Connection) -> Frame:
        turn = self._turn
        params: Frame = {
            "sessionKey": self._session_key,
            "idempotencyKey": self._id,
            "message": turn.prompt,
            # The mesh ends the run itself. The gateway's clock counts waits too, and can't be put back.
            "timeout": math.ceil(turn.timeout) + LONGEST_WAIT,
        }
        if turn.kind in (Kind.TASK, Kind.RESULT):
            # Marks the text as another agent's, which the model may leave unanswered.
            params["inputProvenance"] = {
                "kind": "inter_session",
                "sourceSessionKey": f"agentmesh:{turn.sender}",
            }
        if turn.attachments:
            params["attachments"] = [
                _image(file, connection.hello.max_image_bytes) for file in turn.attachments
            ]
        return params

    def _on_accepted(self, acknowledgement: Frame) -> None:
        self._accepted_at = self._accepted_at or count_at(acknowledgement, "payload", "acceptedAt")
        key = text_at(acknowledgement, "payload", "sessionKey")
        if key and key != self._session_key:
            self._session_key = key
            self._turn.tools.bind(key)

    async def _on_event(self, name: str, event: Frame) -> None:
        if name == "question.requested":
            self._relay(questions.relay, event, self._gateway)
        await self._turn.progress("")  # Whatever the run does is a sign of work: thoughts, a tool's output.
        if name == "chat" and event.get("state") == "delta":
            # The whole text so far, since increments get merged and rewritten.
            if text := message_text(event.get("message")):
                await self._turn.progress(text)
        elif name == "chat" and event.get("state") == "aborted" and was_aborted(event):
            # With protocol 3 no response follows.
            self._until_aborted.cancel()
        elif event.get("stream") == "tool" and text_at(event, "data", "phase") == "start":
            # Older releases send a subscriber the same event under two names.
            mark = (event["runId"], count_at(event, "seq"))
            if mark not in self._tool_events:
                self._tool_events.add(mark)
                await self._on_tool(event["data"])
        elif event.get("stream") == "tool" and text_at(event, "data", "phase") == "result":
            self._on_tool_result(text_at(event, "data", "toolCallId"))

    async def _on_tool(self, call: Frame) -> None:
        name, arguments = text_at(call, "name"), call.get("args")
        if name in ("", "tool_call"):
            return  # The tool inside this wrapper has an event of its own.
        if name.startswith(_MESH_TOOL_PREFIX):
            name = name.removeprefix(_MESH_TOOL_PREFIX)
            self._turn.tools.expect(name, arguments if isinstance(arguments, dict) else {})
        if name == "ask_user":
            self._asking.add(text_at(call, "toolCallId"))
        self._tool_event.set()
        await self._turn.progress(name, kind="tool")

    def _on_tool_result(self, call_id: str) -> None:
        if call_id in self._asking:
            self._asking.remove(call_id)
            self._tool_event.set()


def _image(file: Attachment, limit: int) -> Frame:
    if len(file.data) > limit:
        raise AgentError(
            f"The image {file.name!r} has {len(file.data):,} bytes, and OpenClaw takes at most {limit:,}. "
            "Send a smaller one.",
            reason=Reason.TOO_LARGE,
        )
    content = base64.b64encode(file.data).decode()
    return {"type": "image", "mimeType": file.media_type, "fileName": file.name, "content": content}
