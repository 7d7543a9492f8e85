"""Acts once on a message that a platform delivers again, or that several of our bots see."""

from __future__ import annotations

import time

import attrs

from agentmesh.chains.outbox import tell
from agentmesh.channels.commands import chains_for, run_command
from agentmesh.channels.desks import Desks
from agentmesh.envelope import Origin
from agentmesh.errors import Refused, UsageError
from agentmesh.hosting.services import Services
from agentmesh.routing.addressing import Command
from agentmesh.routing.directory import ChannelCard


@attrs.frozen
class _Command:
    """A command that has been seen. While it is being carried out, it names the channel that does so."""

    begun_by: str | None = None
    time: float = 0.0
    #: Those that it was for when it first came.
    chains: tuple[str, ...] = ()


class Once:
    """Keeps a record of each such message, under an id that is the same for all of our bots."""

    def __init__(self, services: Services, desks: Desks) -> None:
        self._services = services
        self._desks = desks
        self._seen = services.bus.expiring("command", _Command)

    async def run(self, command: Command, origin: Origin, channel: ChannelCard, id: str) -> None:
        """A replayed command would hit what came after it. One that an error cut short is done again."""
        desk = self._desks.of(origin)
        chains = await chains_for(self._services, command, origin, desk.stopped)
        ours = _Command(begun_by=channel.name, time=time.time(), chains=chains)
        first = ours if await self._seen.replace(id, ours, 0) else await self._seen.get(id)
        if not first or first.begun_by != channel.name:
            return
        tried_at = None if first is ours else first.time
        try:
            answer = await run_command(
                self._services, command, origin, channel, first.chains, id=id, tried_at=tried_at
            )
            if command.name == "continue":
                await self._desks.clear(origin, desk)
        except (Refused, UsageError) as refusal:
            answer = str(refusal)
        if answer:
            await tell(self._services.bus, origin, answer, id=id)
        await self._seen.put(id, _Command())

    async def is_first(self, channel: ChannelCard, id: str) -> bool:
        """Whether this is the first of our bots to come to it, now or in a try that was cut short."""
        ours = _Command(begun_by=channel.name)
        await self._seen.replace(id, ours, 0)
        return await self._seen.get(id) == ours
