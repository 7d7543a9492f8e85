"""The chat commands for a person whose door is a client, not a channel: the terminal chat and ACP."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import attrs

from agentmesh.chains.audience import OnApproval, OnProgress
from agentmesh.chains.intake import successor
from agentmesh.chains.results import OnMessage
from agentmesh.channels.commands import chains_for, run_command
from agentmesh.client.attending import OnQuestion, attending
from agentmesh.client.door import DoorClient
from agentmesh.envelope import Origin, Question
from agentmesh.errors import ALLOWANCES, BusError, Refused, UsageError
from agentmesh.result import Result
from agentmesh.routing.addressing import Command
from agentmesh.routing.directory import ChannelCard
from agentmesh.tasks import Apart

TOO_LATE = "That question is closed, so this was not passed on."


@attrs.frozen(kw_only=True)
class Listeners:
    """What a door does with a chain's messages, progress, approvals and questions."""

    on_message: OnMessage | None = None
    on_progress: OnProgress | None = None
    on_approval: OnApproval | None = None
    on_question: OnQuestion | None = None
    #: Whether agents may ask even with no ``on_question``, since the door takes answers in another way.
    shows_questions: bool = False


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
        self._table = client.services.bus.expiring("seat", _Notes)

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
        result = await go_on(self._client, chain, listeners, timeout, on_begun=self.note_beginning)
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


async def go_on(
    client: DoorClient,
    chain: str,
    listeners: Listeners,
    timeout: float | None,
    on_begun: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint,
) -> Result:
    """Resumes a chain that a limit stopped, and stays with the new one."""
    client.require_person("renew an allowance")
    next_chain = successor(chain)
    if (await client.services.bus.chains.head(next_chain))[0]:
        raise UsageError(f"That work has gone on already, as chain {next_chain}.")

    async def resume() -> None:
        await client.resume(chain, questions=listeners.shows_questions or listeners.on_question is not None)
        await on_begun()

    return await stay_with(client, next_chain, resume, listeners, timeout)


async def stay_with(
    client: DoorClient,
    chain: str,
    set_going: Callable[[], Awaitable[object]],
    listeners: Listeners,
    timeout: float | None,
) -> Result:
    """Waits for the end of a chain. Giving up stops it; an error from a listener only ends the wait."""

    async def stay() -> Result:
        # Listening comes first, since an approval that finds nobody is denied.
        async with attending(
            client.services, chain, listeners.on_progress, listeners.on_approval, listeners.on_question
        ):
            try:
                await set_going()
                result = await client.result(chain, timeout=timeout, on_message=listeners.on_message)
            except anyio.get_cancelled_exc_class():
                await stop()
                raise
        if result.status == "timeout":
            await stop()
        return result

    async def stop() -> None:
        with suppress(BusError):
            await client.services.stops.chain(chain)

    return await Apart.run(stay)
