"""The loop of ``agentmesh chat``: reads a line, runs its chain, and listens to the keyboard meanwhile."""

from __future__ import annotations

import logging
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from agentmesh.cli import answers, interrupts, output
from agentmesh.cli.interview import Interview
from agentmesh.cli.keyboard import PROMPT, Keyboard, Line
from agentmesh.cli.screen import Screen
from agentmesh.client.attending import Listeners
from agentmesh.client.door import DoorClient
from agentmesh.envelope import Origin
from agentmesh.errors import ALLOWANCES, MeshError, Refused, UsageError
from agentmesh.result import Message, Result
from agentmesh.routing import notices
from agentmesh.routing.addressing import Command, address, parse_command
from agentmesh.serve.seat import Seat
from agentmesh.tasks import background

if TYPE_CHECKING:
    from agentmesh.cli.editor import Editor

_KEYS = "Ctrl-C stops the agents, and Ctrl-D leaves."
_TIME_FOR_COMMAND = 15.0


class _Warnings(logging.Handler):
    """Shows the library's warnings like any other line, and not across the one being typed."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        self._screen.aside(self.format(record))


class Conversation:
    """One person's chat in the terminal."""

    def __init__(
        self,
        client: DoorClient,
        keyboard: Keyboard | Editor,
        agent: str | None,
        peer: str,
        save_to: Path | None,
    ) -> None:
        self._client = client
        self._keyboard = keyboard
        self._origin = Origin(peer=peer)
        self._seat = Seat(client, self._origin)
        self._save_to = save_to
        self._screen = Screen(None if isinstance(keyboard, Keyboard) else keyboard)
        self._interview = Interview(keyboard, self._screen)
        self._listeners = Listeners(
            on_message=self._show,
            on_progress=self._screen.progress,
            on_approval=self._interview.approve if keyboard.is_terminal else None,
            on_question=self._interview.ask if keyboard.is_terminal else None,
        )
        self._is_fixed = agent is not None
        self._agent = agent or (client.agents[0].name if len(client.agents) == 1 else None)
        #: The agent that got the message of the chain that runs, or ran last.
        self._asked = self._agent or "The agent"
        #: What was typed while a chain ran.
        self._waiting: deque[str] = deque()
        self._has_hit_limit = False
        self._leaving = False

    async def run(self) -> int | None:
        logging.getLogger().addHandler(_Warnings(self._screen))
        if self._keyboard.is_terminal:
            to = f"Talking to {self._agent}." if self._agent else self._whom()
            self._screen.aside(f"{to} /help lists the commands. {_KEYS}")
        while not self._leaving:
            with interrupts.interruptible() as step:
                try:
                    await self._step()
                except MeshError as error:
                    if not self._keyboard.is_terminal:
                        raise
                    self._screen.problem(str(error))
            if step.cancel_called:
                if set(interrupts.received) != {signal.SIGINT} or not self._keyboard.is_terminal:
                    return 128 + interrupts.received[-1]
                interrupts.forget()
        return None

    async def _step(self) -> None:
        line = None if self._waiting else await self._prompt()
        if line is None and not self._waiting:
            self._leaving = True
            return
        text = line.text if line else self._waiting.popleft()
        if command := parse_command(text, self._client.directory):
            chains = await self._seat.chains_for(command)
            if command.name == "continue" and chains:
                await self._stay_for(partial(self._go_on, chains[0]))
            else:
                await self._obey(command, chains)
        elif text.strip() and not (line and self._interview.take(line)):
            await self._stay_for(partial(self._ask, *self._address(text)))

    async def _prompt(self) -> Line | None:
        if not (self._keyboard.is_terminal and isinstance(self._keyboard, Keyboard)):
            return await self._keyboard.message()
        output.note((PROMPT, "bold"), end="")
        line = None
        try:
            line = await self._keyboard.message()
            return line
        finally:
            if line is None:
                output.note()

    def _address(self, text: str) -> tuple[tuple[str, ...], str]:
        addressed = address(
            text,
            self._client.directory,
            origin=self._origin,
            channel=self._seat.card(self._agent),
            routes=(),
            require_mention=False,
            replied_agent=None,
        )
        if not addressed.agents:
            raise UsageError(self._whom())
        if not self._is_fixed:
            self._agent = addressed.agents[-1]
        return addressed.agents, addressed.text or text

    async def _stay_for(self, work: Callable[[], Awaitable[None]]) -> None:
        self._has_hit_limit = False
        self._screen.show_working(True)
        with anyio.CancelScope() as scope:
            async with background() as tasks:
                if self._keyboard.is_terminal:
                    tasks.start_soon(self._listen, scope)
                try:
                    await work()
                except anyio.get_cancelled_exc_class():
                    unsent = f" {output.counted(len(self._waiting), 'waiting message')} dropped."
                    self._screen.aside(f"Stopped.{unsent if self._waiting else ''}")
                    self._waiting.clear()
                    raise
                finally:
                    self._interview.note_end()
                    self._screen.show_working(False)

    async def _show(self, message: Message) -> None:
        self._has_hit_limit |= message.reason in ALLOWANCES
        await self._screen.message(message)

    async def _ask(self, agents: tuple[str, ...], text: str) -> None:
        await self._seat.note_beginning()
        for self._asked in agents:
            result = await self._client.ask(
                self._asked,
                text,
                peer=self._origin.peer,
                timeout=None,
                stop_if_abandoned=True,
                on_message=self._listeners.on_message,
                on_progress=self._listeners.on_progress,
                on_approval=self._listeners.on_approval,
                on_question=self._listeners.on_question,
            )
            await self._seat.note_end(result)
            await self._finish(result)

    async def _go_on(self, chain: str) -> None:
        try:
            await self._finish(await self._seat.go_on(chain, self._listeners, None))
        except (Refused, UsageError) as refusal:
            self._screen.aside(str(refusal))

    async def _finish(self, result: Result) -> None:
        await self._screen.finish(self._asked, result)
        with self._screen.whole_lines():
            answers.save_files(result, self._save_to)

    async def _listen(self, work: anyio.CancelScope) -> None:
        while (line := await self._keyboard.message()) is not None:
            command = parse_command(line.text, self._client.directory)
            if command and command.name == "continue" and self._has_hit_limit:
                # The limit's notice comes before the chain's end.
                self._waiting.append(line.text)
            elif command and command.name != "new":
                # The chain may end meanwhile, and the command is still owed its answer.
                with anyio.move_on_after(_TIME_FOR_COMMAND, shield=True):
                    await self._obey_during(work, command)
            elif (command or not self._interview.take(line)) and line.text.strip():
                self._waiting.append(line.text)
                self._screen.aside(notices.queued(self._asked))
        self._leaving = True
        work.cancel()

    async def _obey_during(self, work: anyio.CancelScope, command: Command) -> None:
        if command.name == "stop" and command.argument.casefold() in ("", "all"):
            # Before anything that needs the mesh, so that it does as much as Ctrl-C even in an outage.
            work.cancel()
        try:
            chains = await self._seat.chains_for(command)
            if command.name == "stop" and (chains or work.cancel_called):
                work.cancel()
                await self._seat.obey(command, chains, self._agent)
            elif command.name == "continue":
                self._screen.aside("No limit has stopped the running work, so there is nothing to continue.")
            else:
                await self._obey(command, chains)
        except MeshError as error:
            self._screen.problem(str(error))

    async def _obey(self, command: Command, chains: tuple[str, ...]) -> None:
        answer = await self._seat.obey(command, chains, self._agent)
        self._screen.aside(f"{answer}\n{_KEYS}" if command.name == "help" else answer)

    def _whom(self) -> str:
        names = ", ".join(f"@{card.name}" for card in self._client.agents[:20])
        return f"Say whom you mean: {names}." if names else "The mesh has no agents."
