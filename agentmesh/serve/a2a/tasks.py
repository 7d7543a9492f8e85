"""One partner's tasks with one agent. No other task can be reached from here."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable

import attrs
from a2a.types import Message, Task
from a2a.utils.errors import (
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)

from agentmesh.builtin.a2a.parts import Content
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.chat import Inbound
from agentmesh.client.door import DoorClient
from agentmesh.envelope import digest
from agentmesh.errors import Reason, Refused
from agentmesh.routing import questions
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard
from agentmesh.serve.a2a import view
from agentmesh.serve.a2a.allowances import Allowances
from agentmesh.serve.a2a.view import Answered, Record

_TASK_ID = re.compile("[0-9a-f]{32}")

Read = Callable[[Message], Awaitable[Content]]


class Tasks:
    """A task is a chain, and a record under the partner's name."""

    def __init__(
        self, client: DoorClient, inbox: ChannelInbox, allowances: Allowances, partner: str, agent: AgentCard
    ) -> None:
        self.client = client
        self._inbox = inbox
        self._allowances = allowances
        self._partner = partner
        self._agent = agent
        self._records = client.records("a2a-task", Record)
        self._owner = digest(inbox.card.name, partner, agent.name)

    async def begin(self, message: Message, read: Read) -> Task:
        """A repeat gives the task that the first began."""
        fingerprint = _fingerprint(message)
        context = message.context_id or digest(self._owner, fingerprint)
        inbound = Inbound(
            text="",
            peer=self._partner,
            thread=context,
            id=digest(self._agent.name, fingerprint),
            message_id=message.message_id,
            agent=self._agent.name,
            watched=False,
        )
        id = self._inbox.chain_of(inbound)
        if not (await self._records.get(self._key(id)) and await self.client.state_of(id)):
            try:
                await self._inbox.admit(inbound)
                content = await read(message)
                allowance = await self._allowances.of(message, self._partner, self._agent)
                inbound = attrs.evolve(inbound, text=content.text, attachments=content.files)
                await self._inbox.begin(inbound, allowance=allowance, admitted=True)
            except Refused as refusal:
                return view.rejected(context, refusal)
            await self._records.replace(self._key(id), Record(context=context), 0)
        return await self.get(id)

    async def answer(self, message: Message, read: Read) -> Task:
        id, fingerprint = message.task_id, _fingerprint(message)
        record, chain = await self._find(id)
        if message.context_id not in ("", record.context):
            raise InvalidParamsError("That task belongs to another contextId.")
        waiting = [question.id for question in questions.open_in(chain)]
        if earlier := record.answers.get(fingerprint):
            if earlier.question not in waiting:
                return await self.get(id)
        elif not waiting:
            raise _takes_no_message(chain)
        if any(part.url for part in message.parts):
            await self._admit_a_fetch()
        content = await read(message)
        answered = earlier or Answered(question=waiting[0], message_id=message.message_id)

        async def noted(stored: Record | None) -> Record:
            # Only the latest try at a question is kept, so that refused ones can't pile up.
            answers = (stored or record).answers.items()
            others = {key: other for key, other in answers if other.question != answered.question}
            return attrs.evolve(record, answers=others | {fingerprint: answered})

        await self._records.change(self._key(id), noted)
        try:
            is_taken = await self.client.answer(
                id, content.text, question=answered.question, attachments=content.files
            )
        except Refused as refusal:
            if refusal.reason == Reason.TOO_LARGE:
                raise InvalidParamsError(str(refusal)) from None
            raise
        if not (is_taken or earlier):
            raise UnsupportedOperationError("That question is closed.")
        return await self.get(id)

    async def get(self, id: str, *, with_files: bool = True) -> Task:
        record, _ = await self._find(id)
        return view.task(record, *await self.client.so_far(id, with_files=with_files))

    async def cancel(self, id: str) -> Task:
        await self._find(id)
        if not await self.client.stop(id):
            raise TaskNotCancelableError("That task has ended.")
        return await self.get(id)

    async def chains(self, context: str) -> list[Chain]:
        """Those of this context, or with "" all."""
        records = {key: record async for key, record in self._records.items(self._key("*"))}
        ids = [key.partition(".")[2] for key, record in records.items() if context in ("", record.context)]
        return [chain for id in ids if (chain := await self.client.state_of(id))]

    async def _admit_a_fetch(self) -> None:
        """An answer is otherwise not counted, but one whose fetch fails could be sent without end."""
        try:
            await self._inbox.admit(Inbound(text="", peer=self._partner))
        except Refused as refusal:
            raise InternalError(str(refusal)) from None

    async def _find(self, id: str) -> tuple[Record, Chain]:
        record = await self._records.get(self._key(id)) if _TASK_ID.fullmatch(id) else None
        chain = await self.client.state_of(id) if record else None
        if record is None or chain is None:
            raise TaskNotFoundError
        return record, chain

    def _key(self, id: str) -> str:
        return f"{self._owner}.{id}"


def _fingerprint(message: Message) -> str:
    """With the content, since a careless client gives every message one id, and none of them may be lost."""
    content = Message(message_id=message.message_id, parts=message.parts)
    return hashlib.sha256(content.SerializeToString(deterministic=True)).hexdigest()


def _takes_no_message(chain: Chain) -> UnsupportedOperationError:
    problem = "has ended" if chain.ended else "is at work, and has asked nothing"
    return UnsupportedOperationError(
        f"That task {problem}. Send the message with its contextId and no taskId."
    )
