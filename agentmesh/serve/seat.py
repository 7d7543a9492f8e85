"""Commands and questions for a person whose door works through a client: the terminal chat, ACP, OpenAI."""

from __future__ import annotations

from collections.abc import Callable

import anyio
import attrs

from agentmesh.channels.commands import chains_for, run_command
from agentmesh.client.attending import Listeners
from agentmesh.client.door import DoorClient
from agentmesh.envelope import Origin, Question
from agentmesh.errors import ALLOWANCES, Reason, Refused, UsageError
from agentmesh.result import Result
from agentmesh.routing import notices
from agentmesh.routing.addressing import Command
from agentmesh.routing.directory import ChannelCard
from agentmesh.routing.text.controls import fenced, printable

TOO_LATE = "That question is closed, so this was not passed on."
#: Notices that explain a wait, and so can't be kept for the end of an answer.
TOLD_AT_ONCE = (Reason.AGENT_DOWN, Reason.QUEUED, Reason.NO_ANSWER, Reason.BUDGET_WARNING)

_TIME_TO_START_AGAIN = 5.0


def command_answer(text: str) -> str:
    """As Markdown, which would otherwise join its lines, and obey what it quotes."""
    return fenced(text) if "\n" in text else printable(text)


def asking(question: Question) -> str:
    """As Markdown."""
    return f"{fenced(notices.asks(question))}\n\nYour next message is the answer."


async def is_open(client: DoorClient, chain: str, question: str) -> bool:
    return any(other.id == question for other in await client.questions(chain))


async def is_withdrawn(client: DoorClient, chain: str, question: str) -> bool:
    """After a correction. A turn that starts again withdraws its question; one that takes it in waits on."""
    with anyio.move_on_after(_TIME_TO_START_AGAIN) as wait:
        while await is_open(client, chain, question):
            await anyio.sleep(0.1)
    return not wait.cancelled_caught


@attrs.frozen
class Pause:
    """A question that the person's next message answers, and how many of its chain's messages they saw."""

    question: Question
    seen: int


@attrs.frozen(kw_only=True)
class _Notes:
    """What a person's next message may refer to. It is stored, since another process may get that."""

    #: Their last chain, if a limit stopped it.
    stopped: str | None = None
    pauses: tuple[Pause, ...] = ()


class Seat:
    """One person's place in one conversation."""

    def __init__(self, client: DoorClient, origin: Origin) -> None:
        self._client = client
        self._origin = origin
        self._table = client.records("seat", _Notes)

    def card(self, agent: str | None) -> ChannelCard:
        """The door as a channel, in which what names nobody goes to this agent."""
        return ChannelCard(name=self._origin.account, channel=self._origin.channel, agent=agent)

    async def chains_for(self, command: Command) -> tuple[str, ...]:
        """Those that the command would act on now."""
        stopped = (await self._notes()).stopped if command.name == "continue" else None
        return await chains_for(self._client.services, command, self._origin, stopped)

    async def obey(self, command: Command, chains: tuple[str, ...], agent: str | None) -> str:
        """Returns what to tell the person. A /continue that has a chain is for ``go_on``."""
        try:
            if command.name in ("steer", "continue"):
                self._client.require_person(f"use /{command.name}")
            answer = await run_command(self._client.services, command, self._origin, self.card(agent), chains)
        except (Refused, UsageError) as refusal:
            return str(refusal)
        return answer or "Stopped."

    async def go_on(self, chain: str, listeners: Listeners, timeout: float | None) -> Result:
        result = await self._client.go_on(chain, listeners, timeout, on_begun=self.note_beginning)
        await self.note_end(result)
        return result

    async def note_beginning(self) -> None:
        """The person has begun something, so /continue no longer means what came before."""
        if (await self._notes()).stopped:
            await self._change(lambda notes: attrs.evolve(notes, stopped=None))

    async def note_end(self, result: Result) -> None:
        if any(notice.reason in ALLOWANCES for notice in result.notices):
            await self._change(lambda notes: attrs.evolve(notes, stopped=result.chain))

    async def oldest_pause(self) -> Pause | None:
        return next(iter((await self._notes()).pauses), None)

    async def add_pause(self, pause: Pause) -> None:
        await self._change(lambda notes: attrs.evolve(notes, pauses=(*notes.pauses, pause)))

    async def drop_pauses(self, *chains: str) -> None:
        def dropped(notes: _Notes) -> _Notes:
            return attrs.evolve(
                notes, pauses=tuple(p for p in notes.pauses if p.question.chain not in chains)
            )

        await self._change(dropped)

    async def _notes(self) -> _Notes:
        return await self._table.get(self._origin.conversation) or _Notes()

    async def _change(self, update: Callable[[_Notes], _Notes]) -> None:
        async def changed(notes: _Notes | None) -> _Notes:
            return update(notes or _Notes())

        await self._table.change(self._origin.conversation, changed)
