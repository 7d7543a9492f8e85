"""One run of OpenClaw's agent, followed to its end across lost sockets and restarts."""

from __future__ import annotations

import base64
import math
from contextlib import ExitStack

import anyio

from agentmesh.connector import AgentError, Attachment, Kind, Reason, Turn, Unavailable
from agentmesh.hosts import LONGEST_WAIT
from agentmesh_openclaw.connection import Connection, ConnectionLost
from agentmesh_openclaw.frames import Frame, count_at, message_text, text_at
from agentmesh_openclaw.gateway import Gateway
from agentmesh_openclaw.outcome import Aborted, Transcript, is_pending, reply_in_response, was_aborted

_MESH_TOOL_PREFIX = "agentmesh__"
_POLL_SECONDS = 1.0
_HISTORY = {"limit": 200, "maxChars": 500_000}


class Run:
    """One turn as a run in the gateway, followed to its end."""

    def __init__(self, gateway: Gateway, turn: Turn, session_key: str, run_id: str) -> None:
        self._gateway = gateway
        self._turn = turn
        self._session_key = session_key
        self._id = run_id
        #: Ours, and any under which the gateway has resumed the run after a crash.
        self._ids: set[str] = set()
        self._listening = ExitStack()
        self._tool_events: set[tuple[str, int]] = set()
        self._until_aborted = anyio.CancelScope()

    async def reply(self, *, sent_before: bool) -> str:
        """Runs the turn, or with ``sent_before`` picks it up. Cancelling this aborts the run."""
        self._turn.tools.bind(self._session_key)
        with self._until_aborted, self._listening:
            self._claim(self._id)
            try:
                return await self._follow(sent_before)
            except anyio.get_cancelled_exc_class():
                await self._gateway.abort(self._session_key, self._ids)
                raise
        raise Aborted

    def _claim(self, run_id: str) -> None:
        if run_id not in self._ids:
            self._ids.add(run_id)
            self._listening.enter_context(self._gateway.listening(run_id, self._on_event))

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
                self._adopt_session_key(response)
        return reply_in_response(response)

    async def _recover(self, connection: Connection) -> str:
        """Finds the reply of a request whose responses went to a socket that is gone."""
        # So did the run's tool events. Subscribers get them as session.tool.
        await connection.call("sessions.subscribe", {})
        while (transcript := await self._transcript(connection)).is_running:
            self._claim(transcript.active_run or self._id)
            await self._wait_for_end(connection, seconds=3)
        # Read twice: a run that ends during a reading gets its status in, but not its last row.
        if reply := transcript.reply() or (await self._transcript(connection)).reply():
            return reply

        # Asking again is safe: the gateway starts the run if it never had it, and else repeats its result.
        # (agent.wait has the reply too, but cuts it at 4096 characters.)
        while True:
            async with connection.request("agent", self._params(connection)) as next_response:
                response = await next_response()
            if not is_pending(response):
                return reply_in_response(response)
            self._adopt_session_key(response)
            while not await self._wait_for_end(connection, seconds=30):
                pass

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

    def _adopt_session_key(self, acknowledgement: Frame) -> None:
        key = text_at(acknowledgement, "payload", "sessionKey")
        if key and key != self._session_key:
            self._session_key = key
            self._turn.tools.bind(key)

    async def _on_event(self, name: str, event: Frame) -> None:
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

    async def _on_tool(self, call: Frame) -> None:
        name, arguments = text_at(call, "name"), call.get("args")
        if name in ("", "tool_call"):
            return  # The tool inside this wrapper has an event of its own.
        if name.startswith(_MESH_TOOL_PREFIX):
            name = name.removeprefix(_MESH_TOOL_PREFIX)
            self._turn.tools.expect(name, arguments if isinstance(arguments, dict) else {})
        await self._turn.progress(name, kind="tool")


def _image(file: Attachment, limit: int) -> Frame:
    if len(file.data) > limit:
        raise AgentError(
            f"The image {file.name!r} has {len(file.data):,} bytes, and OpenClaw takes at most {limit:,}. "
            "Send a smaller one.",
            reason=Reason.TOO_LARGE,
        )
    content = base64.b64encode(file.data).decode()
    return {"type": "image", "mimeType": file.media_type, "fileName": file.name, "content": content}
