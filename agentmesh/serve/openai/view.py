"""Shows a chain as the text of one answer, up to its end or to where it needs the person."""

from __future__ import annotations

import anyio
import attrs

from agentmesh.chat import Approval, Progress
from agentmesh.client.door import DoorClient
from agentmesh.envelope import Kind, Question
from agentmesh.result import Message, Result
from agentmesh.routing.text.controls import fenced
from agentmesh.serve.chunks import Chunks
from agentmesh.serve.openai.approvals import VERDICTS, Approvals
from agentmesh.serve.openai.output import Output
from agentmesh.serve.openai.places import Place
from agentmesh.serve.seat import TOLD_AT_ONCE, asking, is_open
from agentmesh.tasks import background


class View:
    """With ``is_live`` it shows drafts too. Unless ``is_attended``, it declines whatever it is asked."""

    def __init__(
        self, client: DoorClient, approvals: Approvals, output: Output, *, is_live: bool, is_attended: bool
    ) -> None:
        self._client = client
        self._approvals = approvals
        self._output = output
        self._is_live = is_live
        self._is_attended = is_attended
        self._chunks = Chunks()
        self._notices: list[str] = []
        self._seen = 0

    async def follow(self, place: Place) -> Result | Place:
        """The result of the place's chain; or, if that waits for the person, the place to go on from."""
        assert place.chain is not None
        self._seen = place.seen
        send, receive = anyio.create_memory_object_stream[Progress | Message | Result | Approval]()

        async def relay_updates(chain: str) -> None:
            async with self._client.follow(chain) as updates:
                async for update in updates:
                    await send.send(update)

        async def relay_approval(chain: str) -> None:
            while not self._is_attended:
                self._approvals.decide((await self._approvals.next_of(chain)).id, False)
            await send.send(await self._approvals.next_of(chain))

        count = 0
        end: Result | Question | Approval | None = None
        with send, receive:
            async with background() as tasks:
                tasks.start_soon(relay_updates, place.chain)
                tasks.start_soon(relay_approval, place.chain)
                while end is None:
                    update = await receive.receive()
                    if isinstance(update, Progress):
                        await self._show_draft(update)
                    elif not isinstance(update, Message):
                        end = update
                    elif (count := count + 1) > place.seen:
                        end = await self._show(update)
        if isinstance(end, Result):
            return end
        await self.say(self.take_notices())
        await self.say(_asking(end))
        options = end.options if isinstance(end, Question) else tuple(VERDICTS)
        return attrs.evolve(place, seen=self._seen, awaited=end.id, options=options)

    async def say(self, text: str) -> None:
        await self._output.write(self._chunks.aside(text))

    def take_notices(self) -> str:
        """Those not yet shown. If the chain has failed, they are its error."""
        text, self._notices = "\n\n".join(self._notices), []
        return text

    async def _show_draft(self, progress: Progress) -> None:
        if self._is_live and progress.kind == "text" and not progress.delegated:
            await self._output.write(self._chunks.draft(progress.turn, progress.text))

    async def _show(self, message: Message) -> Question | None:
        """An open question is returned instead. It doesn't count as seen until it is closed."""
        if question := message.question:
            if not self._is_attended:
                await self._client.answer(question.chain, None, question=question.id)
            elif await is_open(self._client, question.chain, question.id):
                return question
        elif message.kind is Kind.NOTICE:
            if self._is_live and message.reason in TOLD_AT_ONCE:
                await self.say(message.text)
            else:
                self._notices.append(message.text)
        elif self._is_for_the_person(message):
            await self._output.write(self._chunks.reply(message.parent, message.text))
        self._seen += 1
        return None

    def _is_for_the_person(self, message: Message) -> bool:
        # A stream has had the words with which an agent handed over, and needs no reply that repeats them.
        if message.kind is Kind.REPLY:
            return not (self._is_live and message.interim)
        return self._is_live and message.interim


def _asking(asked: Question | Approval) -> str:
    if isinstance(asked, Question):
        return asking(asked)
    text = f'{asked.agent} asks for approval: {asked.question}\n\n"Always" covers: {asked.always}'
    return f"{fenced(text)}\n\nAnswer yes, no or always. Anything else is a no."
