"""What the client sees of one prompt's chain."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence

import acp
import anyio
from acp import schema

from agentmesh.chat import Approval, Progress
from agentmesh.envelope import Attachment, Kind
from agentmesh.errors import Reason
from agentmesh.result import Message
from agentmesh.serve.acp import content
from agentmesh.serve.acp.chunks import Chunks

_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]


class View:
    """Sends one prompt's drafts, messages and questions to the ACP client."""

    def __init__(self, client: acp.Client, session: str) -> None:
        self._client = client
        self._session = session
        self._chunks = Chunks()
        # Drafts and messages come from two tasks, and chunks must leave in the order they were cut.
        self._order = anyio.Lock()

    async def show_progress(self, progress: Progress) -> None:
        if progress.kind == "text" and not progress.delegated:
            await self._append(lambda: self._chunks.draft(progress.turn, progress.text))
        elif progress.kind == "tool":
            await self._note(f"{progress.agent}: {progress.text}")

    async def show_message(self, message: Message) -> None:
        if message.kind is Kind.REPLY:
            if not message.interim:
                await self._append(lambda: self._chunks.reply(message.parent, message.text))
        elif message.kind in (Kind.TASK, Kind.PROGRESS):
            if message.interim:
                await self._append(lambda: self._chunks.reply(message.parent, message.text))
            if message.kind is Kind.TASK and message.reason is None:
                await self._note(f"{message.sender} → {message.recipient}")
        elif message.reason == Reason.AGENT_DOWN:
            await self.say(message.text)

    async def ask_permission(self, approval: Approval) -> bool:
        call = schema.ToolCallUpdate(tool_call_id=approval.id, title=f"{approval.agent}: {approval.question}")
        response = await self._client.request_permission(self._session, call, _OPTIONS)
        return isinstance(response.outcome, schema.AllowedOutcome) and response.outcome.option_id == "allow"

    async def say(self, text: str) -> None:
        await self._append(lambda: self._chunks.aside(text))

    async def finish(self, files: Sequence[Attachment]) -> None:
        for file in files:
            await self._send(content.block_of(file))

    async def _append(self, cut: Callable[[], str]) -> None:
        async with self._order:
            if text := cut():
                await self._send(schema.TextContentBlock(type="text", text=text))

    async def _send(self, block: content.Block) -> None:
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=block)
        await self._client.session_update(self._session, chunk)

    async def _note(self, title: str) -> None:
        """The mesh is told only that a tool was used, so there is no later state to wait for."""
        call = schema.ToolCallStart(
            session_update="tool_call", tool_call_id=uuid.uuid4().hex, title=title, status="completed"
        )
        await self._client.session_update(self._session, call)
