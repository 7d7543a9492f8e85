"""What one prompt of a person is: a command, the answer to a question, or a chain's first message.

Few clients can ask for free text in the middle of a prompt. So a question ends the prompt, its chain waits,
and the next prompt takes the chain up again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio

from agentmesh.client.attending import Listeners
from agentmesh.client.client import DEFAULT_TIMEOUT
from agentmesh.client.door import DoorClient
from agentmesh.envelope import Attachment, Origin, Question
from agentmesh.result import Message, Result
from agentmesh.routing.addressing import Command, parse_command
from agentmesh.routing.questions import chosen
from agentmesh.serve.acp.view import COMMANDS, View
from agentmesh.serve.seat import TOO_LATE, Pause, Seat, command_answer, is_open, is_withdrawn


class _Paused(Exception):
    """Ends the wait for a chain, which itself waits for an answer."""

    def __init__(self, pause: Pause) -> None:
        self.pause = pause


class Prompt:
    """Runs one prompt. Its methods return None unless a chain has come to its end."""

    def __init__(self, client: DoorClient, origin: Origin, agent: str, view: View) -> None:
        self._client = client
        self._origin = origin
        self._agent = agent
        self._view = view
        self._seat = Seat(client, origin)

    async def run(self, text: str, files: Sequence[Attachment]) -> Result | None:
        try:
            return await self._run(text, files)
        except _Paused as paused:
            await self._seat.add_pause(paused.pause)
            await self._view.show_question(paused.pause.question)
            return None

    async def _run(self, text: str, files: Sequence[Attachment]) -> Result | None:
        command = parse_command(text, self._client.directory)
        if command and command.name in COMMANDS:
            return await self._obey(command)
        if (pause := await self._seat.oldest_pause()) is None:
            return await self._begin(text, files)
        question = pause.question
        if await self._is_open(question):
            return await self._take_up(pause, partial(self._answer, question, text, files))
        if chosen(text, question.options):
            await self._view.say(TOO_LATE)
            return await self._take_up(pause)
        try:
            earlier = await self._take_up(pause)
        except _Paused:
            await self._view.say(TOO_LATE)
            raise
        await self._view.finish(earlier.attachments)
        await self._view.show_notices()
        return await self._begin(text, files)

    async def _obey(self, command: Command) -> Result | None:
        chains = await self._seat.chains_for(command)
        if command.name == "continue" and chains:
            return await self._seat.go_on(chains[0], self._listeners(), DEFAULT_TIMEOUT)
        await self._view.say(command_answer(await self._seat.obey(command, chains, self._agent)))
        if command.name == "stop":
            await self._seat.drop_pauses(*chains)
        pause = await self._seat.oldest_pause()
        is_steered = command.name == "steer" and command.argument and pause and pause.question.chain in chains
        if is_steered and pause and await is_withdrawn(self._client, pause.question.chain, pause.question.id):
            return await self._take_up(pause)
        return None

    async def _begin(self, text: str, files: Sequence[Attachment]) -> Result:
        await self._seat.note_beginning()
        listeners = self._listeners()
        result = await self._client.begin(self._agent, text, files, self._origin, listeners, DEFAULT_TIMEOUT)
        await self._seat.note_end(result)
        return result

    async def _answer(self, question: Question, text: str, files: Sequence[Attachment]) -> None:
        if not await self._client.answer(question.chain, text, question=question.id, attachments=files):
            await self._view.say(TOO_LATE)

    async def _take_up(
        self, pause: Pause, set_going: Callable[[], Awaitable[object]] = anyio.lowlevel.checkpoint
    ) -> Result:
        chain = pause.question.chain

        async def go() -> None:
            # In this order, so that an answer which is refused can be given again.
            await set_going()
            await self._seat.drop_pauses(chain)

        result = await self._client.stay_with(chain, go, self._listeners(pause.seen), DEFAULT_TIMEOUT)
        await self._seat.note_end(result)
        return result

    def _listeners(self, seen: int = 0) -> Listeners:
        count = 0

        async def show(message: Message) -> None:
            nonlocal count
            count += 1
            if count <= seen:
                return
            if message.question is None:
                await self._view.show_message(message)
            elif await self._is_open(message.question):
                raise _Paused(Pause(message.question, count))

        return Listeners(
            on_message=show,
            on_progress=self._view.show_progress,
            on_approval=self._view.ask_permission,
            shows_questions=True,
        )

    async def _is_open(self, question: Question) -> bool:
        return await is_open(self._client, question.chain, question.id)
