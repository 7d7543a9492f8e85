"""One prompt in flight: what the agent says, and what it asks leave to do."""

from __future__ import annotations

import json
from collections import deque

import anyio
from acp import schema

from agentmesh.builtin.acp.dialect import Answer
from agentmesh.connector import MAX_TEXT_BYTES, AgentError, Reason, Turn

_PROGRESS_INTERVAL = 0.05
_MAX_QUESTIONS = 16


class Exchange:
    """One turn's updates and questions from the agent, and the answer that they add up to."""

    def __init__(self, turn: Turn, permission_timeout: float) -> None:
        self._turn = turn
        self._permission_timeout = permission_timeout
        self._pieces: list[str] = []
        self._size = 0
        self._narration = ""
        self._unshown_tools: deque[str] = deque(maxlen=16)
        self._recent_calls: deque[schema.ToolCallStart] = deque(maxlen=_MAX_QUESTIONS)
        self._questions: set[anyio.CancelScope] = set()
        self._changed = anyio.Event()
        self._over = False

    def take(self, update: object) -> None:
        if self._size > MAX_TEXT_BYTES:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if text:
                self._pieces.append(text)
                self._size += len(text.encode(errors="replace"))
            case schema.ToolCallStart():
                # Narration and the answer look alike, until a tool call follows.
                self._narration = self._text or self._narration
                self._pieces, self._size = [], 0
                self._unshown_tools.append(update.title)
                self._recent_calls.append(update)
        self._changed.set()

    async def show_progress(self) -> None:
        """Runs until cancelled, or until the answer is too long."""
        shown = ""
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            self._check_size()
            while self._unshown_tools:
                await self._turn.progress(self._unshown_tools.popleft(), kind="tool")
            # With no new words it is only a sign of work, such as a thought or a tool's output.
            text = self._text
            await self._turn.progress("" if text == shown else text)
            shown = text
            if text:
                await anyio.sleep(_PROGRESS_INTERVAL)

    async def permit(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        """The id of the option to choose. Never a standing one, which would bind other people's turns."""
        if self._over or len(self._questions) >= _MAX_QUESTIONS:
            return None
        once = {option.kind: option.option_id for option in reversed(options)}
        approved = False
        with anyio.move_on_after(self._permission_timeout) as question:
            self._questions.add(question)
            try:
                approved = "allow_once" in once and await self._turn.approve(self._question(call))
            finally:
                self._questions.discard(question)
        return None if self._over else once.get("allow_once" if approved else "reject_once")

    def end(self) -> None:
        """Withdraws the open questions."""
        self._over = True
        for question in self._questions:
            question.cancel()

    def answer(self, response: schema.PromptResponse) -> Answer:
        self._check_size()
        return Answer(
            text=self._text,
            narration=self._narration,
            stop_reason=response.stop_reason,
            has_usage=response.usage is not None,
        )

    @property
    def _text(self) -> str:
        return "".join(self._pieces).strip()

    def _check_size(self) -> None:
        if self._size > MAX_TEXT_BYTES:
            raise AgentError(
                f"The agent wrote more than {MAX_TEXT_BYTES} bytes, and was stopped. "
                "Have it put long results in a file.",
                reason=Reason.TOO_LARGE,
            )

    def _question(self, call: schema.ToolCallUpdate) -> str:
        # A request may hold no more than the id of a call that was announced earlier.
        known = next((c for c in self._recent_calls if c.tool_call_id == call.tool_call_id), call)
        title = call.title or known.title or "Use a tool"
        match call.raw_input or known.raw_input:
            case {"command": str(command)}:
                detail = command
            case arguments:
                detail = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        # Never cut: the mesh denies what is too long to show whole.
        return title if detail in title else f"{title}\n{detail}"
