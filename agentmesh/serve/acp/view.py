"""What the client sees of one prompt's chain."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence

import acp
import anyio
from acp import schema

from agentmesh import chat
from agentmesh.chat import Approval, Progress, Verdict
from agentmesh.envelope import Attachment, Kind, Question
from agentmesh.result import Message
from agentmesh.routing.text.controls import printable
from agentmesh.serve.acp import content
from agentmesh.serve.chunks import Chunks
from agentmesh.serve.seat import TOLD_AT_ONCE, asking

#: The chat commands that a prompt can be. Any other goes to the agent.
COMMANDS = ("stop", "steer", "continue", "status", "usage")

_VERDICTS: dict[str, Verdict] = {"allow": True, "always": "always"}


class View:
    """Sends one prompt's drafts, messages and questions to the ACP client."""

    def __init__(self, client: acp.Client, session: str) -> None:
        self._client = client
        self._session = session
        self._chunks = Chunks()
        # Drafts and messages come from two tasks, and chunks must leave in the order they were cut.
        self._order = anyio.Lock()
        #: Those not yet shown. If the prompt fails, they are its error.
        self.notices: list[str] = []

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
        elif message.kind is Kind.NOTICE:
            if message.reason in TOLD_AT_ONCE:
                await self.say(message.text)
            else:
                self.notices.append(message.text)

    async def show_notices(self) -> None:
        text, self.notices = "\n\n".join(self.notices), []
        await self.say(text)

    async def show_question(self, question: Question) -> None:
        await self.show_notices()
        await self.say(asking(question))

    async def offer_commands(self) -> None:
        words = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint="what should change"))
        commands = [
            schema.AvailableCommand(
                name=name, description=chat.COMMANDS[name], input=words if name == "steer" else None
            )
            for name in COMMANDS
        ]
        update = schema.AvailableCommandsUpdate(
            session_update="available_commands_update", available_commands=commands
        )
        await self._client.session_update(self._session, update)

    async def ask_permission(self, approval: Approval) -> Verdict:
        title = printable(f"{approval.agent}: {approval.question}")
        always = printable(f"Always, in this session: {approval.always}")
        options = [
            schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=always, kind="allow_always"),
            schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
        ]
        call = schema.ToolCallUpdate(tool_call_id=approval.id, title=title)
        outcome = (await self._client.request_permission(self._session, call, options)).outcome
        return isinstance(outcome, schema.AllowedOutcome) and _VERDICTS.get(outcome.option_id, False)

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
