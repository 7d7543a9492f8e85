"""One connection: reads its frames in order, and writes to it."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup
from websockets.asyncio.server import ServerConnection, broadcast
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from agentmesh.builtin.websocket.frames import (
    MAX_ID_LENGTH,
    MAX_SESSION_LENGTH,
    Frame,
    FrameError,
    Source,
    encode,
)
from agentmesh.builtin.websocket.uploads import Uploads
from agentmesh.connector import Attachment, BusError, Context, Inbound, Inbox, Unavailable, Verdict, redact
from agentmesh.kit import filenames

MAX_CALLS = 64
#: Each holds one of the places in which the mesh delivers all of the channel's chats.
MAX_DELIVERIES = 64
MAX_PEERS = 10_000
PING_TIMEOUT = 20.0
_WRITE_TIMEOUT = 120.0
_MAX_UNREAD_BYTES = 256 * 1024
_MAX_LOGGED_ERRORS = 20
# As base64 it is under the 1 MiB that many client libraries accept by default.
_PIECE_BYTES = 512 * 1024

# Answering these could start an endless exchange with a program that answers everything too.
_IGNORED = frozenset(
    "ack approval connected error greeting pong progress result typing welcome withdrawn".split()  # noqa: SIM905
)


class Connection(ServerConnection):
    """A socket that can be dropped, and that drops a client which sends pings and reads no answers."""

    #: Whether we gave up on the client, which has then not read all that was written.
    dropped = False
    _unread_pongs = 0

    def drop(self) -> None:
        self.dropped = True
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        # The library answers pings here, however full the buffer is.
        before = self.transport.get_write_buffer_size()
        super().data_received(data)
        added = self.transport.get_write_buffer_size() - before
        self._unread_pongs = self._unread_pongs + added if before else added
        if self._unread_pongs > _MAX_UNREAD_BYTES:
            self.drop()


@attrs.define(kw_only=True, eq=False)
class Client:
    """What the connections of programs and of agents have in common."""

    socket: Connection
    context: Context
    inbox: Inbox
    id: str = attrs.field(init=False, factory=lambda: secrets.token_hex(6))
    features: frozenset[str] = attrs.field(init=False, default=frozenset())
    #: The users, or the agent's sessions, that this connection has named, and when it last did.
    peers: dict[str, int] = attrs.field(init=False, factory=dict)
    scope: anyio.CancelScope = attrs.field(init=False, factory=anyio.CancelScope)
    _errors: int = attrs.field(init=False, default=0)
    #: One frame at a time, so that the socket's buffer holds no more than that.
    _writing: anyio.Lock = attrs.field(init=False, factory=lambda: anyio.Lock(fast_acquire=True))
    _deliveries: int = attrs.field(init=False, default=0)
    _has_put_off: bool = attrs.field(init=False, default=False)

    async def serve(self, query: Frame) -> None:
        """Runs until the client hangs up. What it sent before that is still taken."""
        self.greet(query)
        with self.scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_pinging)
                with suppress(ConnectionClosed):
                    async for data in self.socket:
                        await self._receive(data, tasks)
                tasks.cancel_scope.cancel()

    def greet(self, frame: Frame) -> dict[str, Any]:
        """Takes a hello, and returns the fields of its ack."""
        if (features := frame.features()) is not None:
            self.features = features
        return {}

    async def handle(self, kind: str, frame: Frame, tasks: TaskGroup) -> None:
        if kind == "hello":
            await self.acknowledge(frame, self.greet(frame))
        elif kind == "ping":
            await self.write("pong", {"replyTo": frame.reference})
        elif kind not in _IGNORED:
            raise FrameError(
                'Unknown "type". Valid: message, answer, hello, ping, approve; for agents call, cancel.'
            )

    def remember(self, peer: str) -> bool:
        """Notes that the connection speaks for this peer, and returns whether that is news."""
        known = self.peers.pop(peer, None)
        self.peers[peer] = time.monotonic_ns()
        if len(self.peers) > MAX_PEERS:
            del self.peers[next(iter(self.peers))]
        return known is None

    async def write(self, kind: str, fields: Mapping[str, Any]) -> bool:
        """Returns whether the frame was written. A client that has stopped reading is dropped."""
        async with self._writing:
            with suppress(ConnectionClosed):
                with anyio.move_on_after(_WRITE_TIMEOUT):
                    await self.socket.send(encode(kind, fields))
                    # A send that waits for room also returns when the connection ends.
                    return not self.socket.transport.is_closing()
                self.socket.drop()
        return False

    async def deliver(self, fields: Mapping[str, Any], files: Sequence[Attachment]) -> bool:
        """Writes between two round trips, since a write alone succeeds where nobody reads it.

        Raises ``Unavailable`` if too many are under way, and has them offered again when those have ended.
        """
        if self._deliveries >= MAX_DELIVERIES:
            self._has_put_off = True
            raise Unavailable("The client is behind with its replies.")
        self._deliveries += 1
        try:
            if not (await self._is_alive() and await self._write_message(fields, files)):
                return False
            # Many a client hangs up as soon as it has its reply, and must not get that again next time.
            return await self._is_alive() or self._has_left_by_choice()
        finally:
            self._deliveries -= 1
            if self._has_put_off and not self._deliveries:
                self._has_put_off = False
                self.inbox.wake()

    def _has_left_by_choice(self) -> bool:
        return not self.socket.dropped

    def offer(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Writes without waiting, unless the client is behind."""
        if self.socket.transport.get_write_buffer_size() < _MAX_UNREAD_BYTES:
            broadcast([self.socket], encode(kind, fields))

    async def acknowledge(self, frame: Frame, fields: Mapping[str, Any]) -> None:
        if "acks" in self.features:
            await self.write("ack", {"replyTo": frame.reference, **fields})

    @asynccontextmanager
    async def reporting(self, frame: Frame) -> AsyncIterator[None]:
        """Turns an error into a frame, so that it holds up nothing else."""
        try:
            yield
        except Exception as error:
            await self._report(frame, error)

    async def _write_message(self, fields: Mapping[str, Any], files: Sequence[Attachment]) -> bool:
        if files and "files" not in self.features:
            names = filenames.in_markdown(file.name for file in files)
            text = f"{fields['text']}\n\n(This channel carries no files: {names})".lstrip()
            return await self.write("message", {**fields, "text": text})
        entries = []
        for file in files:
            id, size = secrets.token_hex(8), len(file.data)
            for offset in range(0, size or 1, _PIECE_BYTES):
                data = base64.b64encode(file.data[offset : offset + _PIECE_BYTES]).decode()
                if not await self.write("file", {"id": id, "offset": offset, "data": data}):
                    return False
                # A write that finds room doesn't yield.
                await anyio.lowlevel.checkpoint()
            name = filenames.bare(file.name)
            entries.append({"id": id, "name": name, "mediaType": file.media_type, "size": size})
        return await self.write("message", {**fields, "files": entries or None})

    async def _keep_pinging(self) -> None:
        await anyio.sleep(PING_TIMEOUT)
        while await self._is_alive():
            await anyio.sleep(PING_TIMEOUT)

    async def _is_alive(self) -> bool:
        """Makes a round trip, and drops a client that doesn't answer."""
        with suppress(ConnectionClosed):
            with suppress(TimeoutError):
                with anyio.fail_after(PING_TIMEOUT):
                    pong = asyncio.ensure_future(await self.socket.ping())
                waited, step = 0.0, PING_TIMEOUT / 20
                while waited < PING_TIMEOUT:
                    await asyncio.wait([pong], timeout=step)
                    if pong.done():
                        await pong  # Raises if the connection has closed.
                        return True
                    # While we are behind with its frames, the answer is stuck behind them through our fault.
                    if self.socket.transport.is_reading() or self.socket.transport.is_closing():
                        waited += step
            self.socket.drop()
        return False

    async def _receive(self, data: str | bytes, tasks: TaskGroup) -> None:
        async with self.reporting(Frame({})):
            frame = Frame.parse(data)
            async with self.reporting(frame):
                await self.handle(frame.text("type", required=True), frame, tasks)

    async def _report(self, frame: Frame, error: Exception) -> None:
        code, text = "failed", redact(str(error) or type(error).__name__)
        if isinstance(error, FrameError):
            code = error.code
        elif isinstance(error, BusError):
            code, text = "unavailable", f"The mesh could not store this. Send it again. ({text})"
        self._errors += 1
        if self._errors <= _MAX_LOGGED_ERRORS:
            self.context.log.warning("Skipped a frame of connection %s: %s", self.id, text)
        await self.write("error", {"code": code, "text": text, "replyTo": frame.reference})


@attrs.define
class _Approval:
    """An approval that waits for the client's answer."""

    settled: anyio.Event = attrs.Factory(anyio.Event)
    verdict: Verdict = False


@attrs.define(kw_only=True, eq=False)
class ProgramClient(Client):
    """A connection with the channel's token, which speaks for any number of users."""

    bot: bool
    uploads: Uploads
    _user: str | None = attrs.field(init=False, default=None)
    _user_name: str = attrs.field(init=False, default="")
    _approvals: dict[str, _Approval] = attrs.field(init=False, factory=dict)

    async def serve(self, query: Frame) -> None:
        try:
            await super().serve(query)
        finally:
            self.uploads.clear()
            for approval in self._approvals.values():
                approval.settled.set()

    def greet(self, frame: Frame) -> dict[str, Any]:
        user, name = frame.id("userId"), frame.text("userName")
        super().greet(frame)
        if user is not None:
            self._user, self._user_name = user, name
            if self.remember(user):
                self.inbox.wake(user)
        return {}

    async def handle(self, kind: str, frame: Frame, tasks: TaskGroup) -> None:
        if kind == "message":
            await self.acknowledge(frame, {"chain": await self._submit(frame)})
        elif kind == "file":
            if "files" not in self.features:
                raise FrameError('To send files, ask for the feature "files" in the URL or in a hello.')
            await self.uploads.add(frame)
        elif kind == "approve":
            self._approve(frame)
        elif kind == "answer":
            await self.inbox.submit(self._answer(frame))
            await self.acknowledge(frame, {})
        elif kind in ("call", "cancel"):
            raise FrameError("Only a connection with an agent's own token may call tools.", "not_allowed")
        else:
            await super().handle(kind, frame, tasks)

    async def ask(self, id: str, fields: Mapping[str, Any]) -> Verdict:
        approval = self._approvals[id] = _Approval()
        try:
            if await self.write("approval", {"id": id, **fields}):
                await approval.settled.wait()
            return approval.verdict
        finally:
            self._approvals.pop(id, None)
            if "withdrawals" in self.features and not approval.settled.is_set():
                self.offer("withdrawn", {"id": id})

    def _approve(self, frame: Frame) -> None:
        approval = self._approvals.get(frame.required_id())
        if approval and not approval.settled.is_set():
            allow, always = frame.flag("allow"), frame.flag("always")
            approval.verdict = "always" if allow and always else allow
            approval.settled.set()
        # A client that is not told when an approval closes makes no mistake by answering it late.
        elif "withdrawals" in self.features:
            raise FrameError("That approval is closed, or is not yours to answer.", "closed")

    def _answer(self, frame: Frame) -> Inbound:
        question, option = frame.id("question"), frame.count("option", "a whole number, counted from 0")
        if question is None:
            raise FrameError('An answer needs "question": the id of the question.')
        if (option is None) != bool(frame.text("text").strip()):
            raise FrameError('An answer needs either "text" or "option".')
        message = self._inbound(frame, (), needs_text=False)
        return attrs.evolve(message, answers=question, option=option, answer_only=True)

    async def _submit(self, frame: Frame) -> str | None:
        if "files" not in self.features:
            return await self.inbox.submit(self._inbound(frame, (), needs_text=True))
        async with self.uploads.taken_by(frame) as files:
            return await self.inbox.submit(self._inbound(frame, files, needs_text=not files))

    def _inbound(self, frame: Frame, files: Sequence[Attachment], *, needs_text: bool) -> Inbound:
        text = frame.text("text", required=needs_text)
        user = frame.id("userId") or self._user
        if user is None:
            raise FrameError('A message needs a "userId", unless the URL or a hello gave one.')
        name = frame.text("userName") or (self._user_name if user == self._user else "")
        claims = [
            claim for claim in (user, name, frame.fields.get("from")) if isinstance(claim, str) and claim
        ]
        message = Inbound(
            text=text,
            attachments=files,
            peer=user,
            name=name[:MAX_ID_LENGTH],
            thread=frame.id("sessionId"),
            id=frame.id(),
            message_id=str(Source(self.id, frame.reference)),
            agent=frame.text("to") or None,
            bot=frame.flag("bot") or self.bot or any(map(self.inbox.is_agent_name, claims)),
            watched="progress" in self.features,
        )
        if self.remember(user):
            self.inbox.wake(user)
        return message


@attrs.define(kw_only=True, eq=False)
class AgentClient(Client):
    """A connection with an agent's own token."""

    agent: str
    token: str = attrs.field(repr=False)
    _calls: dict[str, anyio.CancelScope] = attrs.field(init=False, factory=dict)

    def greet(self, frame: Frame) -> dict[str, Any]:
        super().greet(frame)
        if "calls-only" not in self.features:
            self.inbox.wake()
        return {"agent": self.agent}

    def _has_left_by_choice(self) -> bool:
        """A host that stops or crashes has not read what was on its way."""
        close = self.socket.protocol.close_rcvd
        return close is not None and close.code in (CloseCode.NORMAL_CLOSURE, CloseCode.NO_STATUS_RCVD)

    async def handle(self, kind: str, frame: Frame, tasks: TaskGroup) -> None:
        if kind == "call":
            call = frame.required_id()
            if call in self._calls:
                raise FrameError('A call with this "id" is still running.')
            # A call whose result waits to be written still counts.
            if len(self._calls) + self._writing.statistics().tasks_waiting >= MAX_CALLS:
                raise FrameError(f"{MAX_CALLS} calls are running. Wait for one to end.", "busy")
            self._calls[call] = anyio.CancelScope()
            tasks.start_soon(self._call, call, frame)
        elif kind == "cancel":
            if scope := self._calls.get(frame.required_id()):
                scope.cancel()
        elif kind == "file" or (kind == "message" and "files" in self.features and frame.fields.get("files")):
            raise FrameError('An agent sends files by naming them in the "files" argument of a call.')
        elif kind == "message":
            await self._send(frame)
            await self.acknowledge(frame, {})
        elif kind in ("answer", "approve"):
            raise FrameError("An agent can't answer for a person.", "not_allowed")
        else:
            await super().handle(kind, frame, tasks)

    async def _call(self, call: str, frame: Frame) -> None:
        async with self.reporting(frame):
            try:
                with self._calls[call] as scope:
                    tool, arguments = frame.text("tool", required=True), frame.table("arguments")
                    text = await self._run(tool, arguments, frame.id("session", MAX_SESSION_LENGTH))
            finally:
                del self._calls[call]
            if not scope.cancel_called:
                await self.write("result", {"id": frame.reference, "text": text})

    async def _send(self, frame: Frame) -> None:
        arguments = {"agent": frame.text("to"), "text": frame.text("text", required=True)}
        session = frame.id("session", MAX_SESSION_LENGTH) or frame.id("sessionId") or frame.id("userId")
        # Tool calls have no ids, so the mesh can't tell that this one is a repeat.
        key = (
            frame.id() and hashlib.sha256(json.dumps([self.agent, session, frame.id()]).encode()).hexdigest()
        )
        if key and await self.context.store.get(key):
            return
        receipt = await self._run("send_to_agent", arguments, session)
        if not receipt.startswith("Sent"):
            raise FrameError(receipt, "refused")
        if key:
            await self.context.store.put(key, True, expires=True)

    async def _run(self, tool: str, arguments: Mapping[str, Any], session: str | None) -> str:
        if session is not None:
            self.remember(session)
        return await self.inbox.call_tool(self.token, tool, arguments, host_session=session)
