"""One prompt in flight: what the agent says, and what it asks leave to do."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from acp import schema
from anyio.streams.memory import MemoryObjectSendStream
from pydantic import ValidationError

from agentmesh.builtin.acp.calls import ToolCall
from agentmesh.builtin.acp.content import server_name
from agentmesh.builtin.acp.dialect import Answer, Dialect
from agentmesh.builtin.acp.pipe import USAGE
from agentmesh.connector import MAX_TEXT_BYTES, AgentError, Reason, Turn

_PROGRESS_INTERVAL = 0.05
_MAX_QUESTIONS = 16
_MAX_CALLS = 64
_MAX_UNREAD = 10_000


class Exchange:
    """One turn's updates and questions from the agent, and the answer that they add up to."""

    def __init__(self, turn: Turn, dialect: Dialect, workspace: Path, permission_timeout: float) -> None:
        #: The prompt's result, which a cancelled prompt has too.
        self.response: schema.PromptResponse | None = None
        self._turn = turn
        self._dialect = dialect
        self._workspace = workspace
        self._permission_timeout = permission_timeout
        self._pieces: list[str] = []
        self._size = 0
        self._message_id: str | None = None
        self._narration = ""
        self._denied: str | None = None
        self._session_meta: dict[str, Any] = {}
        self._unshown_tools: deque[str] = deque(maxlen=16)
        self._calls: dict[str, ToolCall] = {}
        self._questions: set[anyio.CancelScope] = set()
        self._watchers: set[MemoryObjectSendStream[object]] = set()
        self._changed = anyio.Event()
        self._over = False

    def take(self, update: object) -> None:
        for watcher in self._watchers:
            with suppress(anyio.WouldBlock):
                watcher.send_nowait(update)
        if self._size > MAX_TEXT_BYTES:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                if not self._dialect.is_aside(text):
                    self._add(text, update.message_id)
            case schema.ToolCallStart():
                # Narration and the answer look alike, until a tool call follows.
                self._narration = self._text or self._narration
                self._pieces, self._size = [], 0
                self._unshown_tools.append(update.title)
                self._calls[update.tool_call_id] = ToolCall(start=update)
                self._merged(update)
            case schema.ToolCallProgress():
                self._merged(update)
            case schema.SessionInfoUpdate(field_meta=meta):
                self._session_meta = meta or self._session_meta
                return
        self._changed.set()

    @property
    def is_in_tool(self) -> bool:
        return any(not call.has_ended for call in self._calls.values())

    @contextmanager
    def watched(self) -> Iterator[AsyncIterable[object]]:
        """The updates from now on."""
        send, receive = anyio.create_memory_object_stream[object](_MAX_UNREAD)
        with send, receive:
            self._watchers.add(send)
            try:
                yield receive
            finally:
                self._watchers.discard(send)

    async def show_progress(self) -> None:
        """Runs until cancelled, or until the answer is too long."""
        shown = ""
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            self.check_size()
            while self._unshown_tools:
                await self._turn.progress(self._unshown_tools.popleft(), kind="tool")
            # With no new words it is only a sign of work, such as a thought or a tool's output.
            text = self._text
            await self._turn.progress("" if text == shown else text)
            shown = text
            if text:
                await anyio.sleep(_PROGRESS_INTERVAL)

    async def permit(self, part: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        """The id of the option to choose. Never a standing one, which would bind other people's turns."""
        if self._over or len(self._questions) >= _MAX_QUESTIONS:
            return None
        once = {option.kind: option.option_id for option in reversed(options)}
        call = self._merged(part)
        approved = "allow_once" in once and await self._is_approved(call)
        if not approved:
            self._denied = call.summary
        return None if self._over else once.get("allow_once" if approved else "reject_once")

    def end(self) -> None:
        """Withdraws the open questions."""
        self._over = True
        for question in self._questions:
            question.cancel()

    def answer(self, model: str | None) -> Answer | None:
        """None unless the prompt has a result."""
        if (response := self.response) is None:
            return None
        meta = self._session_meta | (response.field_meta or {})
        usage = None
        with suppress(KeyError, ValidationError):
            usage = schema.Usage.model_validate(meta.pop(USAGE))
        return Answer(
            text=self._text,
            narration=self._narration,
            stop_reason=response.stop_reason,
            has_usage=usage is not None,
            usage=usage,
            meta=meta,
            model=model,
            denied=self._denied,
        )

    def check_size(self) -> None:
        if self._size > MAX_TEXT_BYTES:
            raise AgentError(
                f"The agent wrote more than {MAX_TEXT_BYTES} bytes, and was stopped. "
                "Have it put long results in a file.",
                reason=Reason.TOO_LARGE,
            )

    @property
    def _text(self) -> str:
        return "".join(self._pieces).strip()

    def _add(self, text: str, message_id: str | None) -> None:
        if self._message_id and message_id and message_id != self._message_id:
            text = f"\n\n{text}"
        self._message_id = message_id
        self._pieces.append(text)
        self._size += len(text.encode(errors="replace"))
        if text.strip():
            self._denied = None

    def _merged(
        self, part: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate
    ) -> ToolCall:
        # A request may hold no more than the id of a call that was announced earlier.
        call = self._calls.setdefault(part.tool_call_id, ToolCall())
        call.merge(part)
        if len(self._calls) > _MAX_CALLS:
            del self._calls[next(iter(self._calls))]
        return call

    async def _is_approved(self, call: ToolCall) -> bool:
        # The mesh's own rules govern its tools.
        if self._dialect.calls_server(call, server_name(self._turn)):
            return True
        strays = call.kind == "edit" and not call.edits_only_within(self._workspace)
        patience = self._permission_timeout
        with anyio.move_on_after(patience) as question:
            self._questions.add(question)
            try:
                return await self._turn.approve(
                    call.question,
                    kind=None if strays else self._dialect.action(call),
                    timeout=patience if math.isfinite(patience) else None,
                )
            finally:
                self._questions.discard(question)
        return False
