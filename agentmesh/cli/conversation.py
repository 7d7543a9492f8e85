"""The loop of ``agentmesh chat``: reads a line, runs its chain, and listens to the keyboard meanwhile."""

from __future__ import annotations

import signal
from collections import deque
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from agentmesh.channels.commands import chains_for, run_command
from agentmesh.chat import Approval
from agentmesh.cli import answers, interrupts, output, reach
from agentmesh.cli.keyboard import Keyboard, is_yes
from agentmesh.cli.screen import Screen
from agentmesh.client.client import Client
from agentmesh.envelope import Origin
from agentmesh.errors import MeshError, UsageError
from agentmesh.routing.addressing import Command, address, parse_command
from agentmesh.routing.directory import ChannelCard
from agentmesh.tasks import background

_KEYS = "Ctrl-C stops the agents, and Ctrl-D leaves."
# A terminal that edits the line itself drops whatever goes beyond this.
_LONGEST_TYPED_LINE = 4095


class Conversation:
    """One person's chat in the terminal."""

    def __init__(
        self, client: Client, keyboard: Keyboard, agent: str | None, peer: str, save_to: Path | None
    ) -> None:
        self._client = client
        self._services = reach.services_of(client)
        self._keyboard = keyboard
        self._origin = Origin(peer=peer)
        self._save_to = save_to
        self._screen = Screen()
        self._is_fixed = agent is not None
        self._agent = agent or (client.agents[0].name if len(client.agents) == 1 else None)
        #: What was typed while a chain ran.
        self._waiting: deque[str] = deque()
        self._one_question = anyio.Lock()
        self._verdict: MemoryObjectSendStream[bool] | None = None
        self._leaving = False

    async def run(self) -> int | None:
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
        text = self._waiting.popleft() if self._waiting else await self._prompt()
        if text is None:
            self._leaving = True
        elif command := parse_command(text, self._services.engine.directory):
            await self._obey(command)
        elif text.strip():
            agents, text = self._address(text)
            with anyio.CancelScope() as chains:
                async with background() as tasks:
                    if self._keyboard.is_terminal:
                        tasks.start_soon(self._listen, chains)
                    await self._ask(agents, text)

    async def _prompt(self) -> str | None:
        if not self._keyboard.is_terminal:
            return await self._keyboard.line()
        output.note(("> ", "bold"), end="")
        text = None
        try:
            text = await self._keyboard.message()
            return text
        finally:
            if text is None:
                output.note()

    def _address(self, text: str) -> tuple[tuple[str, ...], str]:
        if self._keyboard.is_terminal and max(map(len, text.encode().split(b"\n"))) >= _LONGEST_TYPED_LINE:
            raise UsageError(
                "The terminal cut that line short, so it was not sent. Use `agentmesh ask AGENT -`."
            )
        addressed = address(
            text,
            self._services.engine.directory,
            origin=self._origin,
            channel=self._card,
            routes=(),
            require_mention=False,
            replied_agent=None,
        )
        if not addressed.agents:
            raise UsageError(self._whom())
        if not self._is_fixed:
            self._agent = addressed.agents[-1]
        return addressed.agents, addressed.text or text

    async def _ask(self, agents: tuple[str, ...], text: str) -> None:
        try:
            for agent in agents:
                result = await self._client.ask(
                    agent,
                    text,
                    peer=self._origin.peer,
                    timeout=None,
                    stop_if_abandoned=True,
                    on_message=self._screen.message,
                    on_progress=self._screen.progress,
                    on_approval=self._approve if self._keyboard.is_terminal else None,
                )
                await self._screen.finish(agent, result)
                answers.save_files(result, self._save_to)
        except anyio.get_cancelled_exc_class():
            unsent = (
                f" {output.counted(len(self._waiting), 'waiting message')} dropped." if self._waiting else ""
            )
            self._waiting.clear()
            self._screen.aside(f"Stopped.{unsent}")
            raise

    async def _listen(self, chains: anyio.CancelScope) -> None:
        while (text := await self._keyboard.message()) is not None:
            command = parse_command(text, self._services.engine.directory)
            if command and command[0] == "stop":
                break
            if command and command[0] != "new":
                await self._obey(command)
            elif verdict := self._verdict:
                self._verdict = None
                verdict.send_nowait(is_yes(text))
            elif text.strip():
                self._waiting.append(text)
        self._leaving = text is None
        chains.cancel()

    async def _approve(self, approval: Approval) -> bool:
        async with self._one_question:
            self._screen.end_line()
            send, verdicts = anyio.create_memory_object_stream[bool](1)
            self._verdict = send
            try:
                with send, verdicts, self._keyboard.asking(approval):
                    return await verdicts.receive()
            finally:
                self._verdict = None

    async def _obey(self, command: Command) -> None:
        chains = await chains_for(self._services, command, self._origin, None)
        answer = await run_command(self._services, command, self._origin, self._card, chains) or "Stopped."
        self._screen.aside(f"{answer}\n{_KEYS}" if command.name == "help" else answer)

    @property
    def _card(self) -> ChannelCard:
        return ChannelCard(name=self._origin.account, channel=self._origin.channel, agent=self._agent)

    def _whom(self) -> str:
        names = ", ".join(f"@{card.name}" for card in self._client.agents[:20])
        return f"Say whom you mean: {names}." if names else "The mesh has no agents."
