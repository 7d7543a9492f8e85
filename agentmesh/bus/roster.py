"""Who is in the mesh. Each process declares what it knows, and everybody reads the sum."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar

import attrs

from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.nats.layout import token
from agentmesh.bus.records.codec import NEWEST_FORMAT
from agentmesh.bus.records.table import Table
from agentmesh.bus.signals import Signals
from agentmesh.errors import BusError, ConfigError
from agentmesh.routing.directory import AgentCard, ChannelCard, Directory
from agentmesh.settings import MeshSettings
from agentmesh.tasks import Flag
from agentmesh.usage import Budget

_DEFAULTS = MeshSettings()
_REREAD_EVERY = 30


@attrs.frozen(kw_only=True)
class Declaration:
    """One configuration's view of the mesh. It replaces the same source's earlier one."""

    FORMAT: ClassVar[int] = 3

    agents: tuple[AgentCard, ...] = ()
    channels: tuple[str, ...] = ()
    identities: dict[str, tuple[str, ...]] = attrs.Factory(dict)
    max_backlog: int
    max_storage: int
    log_text: bool
    #: By channel: what each person may spend in a day.
    daily: dict[str, Budget] = attrs.Factory(dict)
    #: The newest format that its node reads.
    reads: int = 1
    #: Written by a restore that has not finished. Nobody else may use the mesh until it has.
    restoring: bool = False

    @property
    def has_budgets(self) -> bool:
        return bool(self.daily) or any(card.budget or card.daily for card in self.agents)

    @property
    def format(self) -> int:
        return self.FORMAT if self.has_budgets or self.restoring else 1


class HalfRestored(ConfigError):
    """The streams hold only a part of a backup."""


@attrs.frozen
class _Changed:
    """The signal that the roster should be read again."""


class Roster:
    """This process's copy of the mesh's agents, channels and bounds, kept up to date."""

    def __init__(
        self, declarations: Table[Declaration], channels: Table[ChannelCard], signals: Signals
    ) -> None:
        self._declarations = declarations
        self._channels = channels
        self._signals = signals
        self._own: Declaration | None = None
        self._reads = 0
        self._applied = 0
        self._leaving: dict[str, AgentCard] = {}
        self.directory = Directory()
        #: Every agent and channel that some configuration has.
        self.declared: set[Owner] = set()
        self.max_backlog = _DEFAULTS.max_backlog
        self.max_storage = _DEFAULTS.max_storage
        self.log_text = _DEFAULTS.log_text
        #: The newest format that every node which has declared itself reads. Some of them may be gone.
        self.all_read = NEWEST_FORMAT
        self.stale = Flag()

    async def declare(self, source: str, declaration: Declaration) -> None:
        earlier, self._own = self._own, declaration
        try:
            await self._declarations.put(token(source), declaration)
            await self._tell_everybody()
        except BusError:
            self._own = earlier
            raise

    def hold_on_to(self, cards: Iterable[AgentCard]) -> None:
        """Before agents with running turns leave the declaration."""
        self._leaving |= {card.name: card for card in cards}

    def let_go(self, agent: str) -> None:
        self._leaving.pop(agent, None)

    async def announce(self, card: ChannelCard) -> None:
        await self._channels.put(token(card.name), card)
        await self._tell_everybody()

    async def announced(self, name: str) -> ChannelCard | None:
        return await self._channels.get(token(name))

    async def refresh(self) -> None:
        self._reads += 1
        read = self._reads
        declarations = [declaration async for _, declaration in self._declarations.items()]
        if any(declaration.restoring for declaration in declarations) and not self._is_restoring:
            raise HalfRestored(
                "A restore of this mesh has not finished. Wait for it, or run `agentmesh restore` again."
            )
        channels = {card.name: card async for _, card in self._channels.items()}
        if read < self._applied:
            return
        self._applied = read
        # The newest declaration wins, except that a process always holds to its own limits.
        declarations += [self._own] if self._own else []
        declared = {name for declaration in declarations for name in declaration.channels}
        self.directory = Directory(
            agents={card.name: card for declaration in declarations for card in declaration.agents},
            channels={name: card for name, card in channels.items() if name in declared},
            identities={
                name: ids for declaration in declarations for name, ids in declaration.identities.items()
            },
            daily={
                name: budget for declaration in declarations for name, budget in declaration.daily.items()
            },
            leaving=self._leaving,
        )
        self.declared = {Owner("agent", name) for name in self.directory.agents}
        self.declared |= {Owner("channel", name) for name in declared}
        if declarations:
            self.max_backlog, self.max_storage = declarations[-1].max_backlog, declarations[-1].max_storage
            self.all_read = min(declaration.reads for declaration in declarations)
            self.log_text = all(declaration.log_text for declaration in declarations)

    async def follow(self) -> None:
        async with self._signals.listen("roster", _Changed, self.stale.set):
            while True:
                await self.stale.wait(_REREAD_EVERY)
                with suppress(BusError):
                    await self.refresh()

    @property
    def _is_restoring(self) -> bool:
        return self._own is not None and self._own.restoring

    async def _tell_everybody(self) -> None:
        await self._signals.send("roster", _Changed())
        await self.refresh()
