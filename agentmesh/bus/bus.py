"""One connection to one mesh, with everything that is stored there."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from agentmesh.bus.chains import Chains
from agentmesh.bus.events import EventLog
from agentmesh.bus.lease import Lease, Leases
from agentmesh.bus.mail.handling import Claim
from agentmesh.bus.mail.mailboxes import Mailboxes, Owner
from agentmesh.bus.mail.reader import Reader
from agentmesh.bus.nats.connection import open_connection
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import NoStream, Streams
from agentmesh.bus.nats.wire import NoAnswer, Wire
from agentmesh.bus.provisioning import Needs, Provisioning
from agentmesh.bus.records.files import Files
from agentmesh.bus.records.table import BusyTable, Table
from agentmesh.bus.room import Room
from agentmesh.bus.roster import Declaration, Roster
from agentmesh.bus.signals import Signals
from agentmesh.errors import NotRunning
from agentmesh.routing.directory import ChannelCard
from agentmesh.settings import NatsSettings
from agentmesh.tasks import background

T = TypeVar("T")


class Bus:
    """The parts of a mesh that live on NATS, joined to one connection."""

    def __init__(self, wire: Wire, mesh: str) -> None:
        self.wire = wire
        #: For work that must outlive its caller. It ends with the connection.
        self.tasks: TaskGroup | None = None
        self.layout = layout = Layout(mesh)
        self.streams = streams = Streams(wire)
        self.files = files = Files(wire, streams, layout)
        self.signals = Signals(wire, layout)
        self.chains = Chains(wire, streams, files, layout)
        self.mailboxes = Mailboxes(streams, files, layout)
        self.events = EventLog(wire, streams, layout)
        self._busy: dict[str, BusyTable[Any]] = {}
        self.leases = Leases(self.expiring("lease", Lease), term=20.0 if wire.clustered else 10.0)
        self.roster = Roster(
            Table(streams, files, layout.roster, "declaration", Declaration),
            Table(streams, files, layout.roster, "channel", ChannelCard),
            self.signals,
        )

    def durable(self, name: str, cls: type[T]) -> Table[T]:
        return Table(self.streams, self.files, self.layout.state, name, cls)

    def expiring(self, name: str, cls: type[T]) -> Table[T]:
        """A table whose records last for ``retention`` after their last write."""
        return Table(self.streams, self.files, self.layout.recent, name, cls)

    def busy(self, name: str, cls: type[T]) -> Table[T]:
        """An expiring ``BusyTable``. All its users share one, so that each knows of the others' writes."""
        if name not in self._busy:
            self._busy[name] = BusyTable(self.streams, self.files, self.layout.recent, name, cls)
            # A server that has lost its last writes gives their revisions again.
            self.wire.on_reconnect.append(self._busy[name].forget)
        return self._busy[name]

    def reader(
        self,
        owner: Owner,
        handler: Callable[[Claim], Awaitable[None]],
        concurrency: int,
        is_shared: Callable[[], bool],
    ) -> Reader:
        return Reader(
            self.wire, self.mailboxes, owner, handler=handler, concurrency=concurrency, is_shared=is_shared
        )

    async def to_the_end(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs work that must not be left half done, such as storing a step and publishing it.

        It gets a task of its own, since asyncio's own cancellation goes through anyio's shield.
        """
        assert self.tasks is not None
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                try:
                    outcome.set_result(await work())
                except Exception as error:
                    outcome.set_exception(error)

        self.tasks.start_soon(run)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(outcome)
        return outcome.result()

    def provisioning(self, needs: Needs) -> Provisioning:
        return Provisioning(self.wire.client, self.streams, self.mailboxes, self.layout, needs)

    async def provision(self, needs: Needs) -> None:
        await self.provisioning(needs).provide()
        await self.mailboxes.rewind_cursors()

    async def room(self) -> Room:
        account_info = self.wire.client.account_info
        return await Room.measure(self.streams, self.layout, account_info, self.files.largest_inline)


@asynccontextmanager
async def open_bus(
    settings: NatsSettings, mesh: str, *, prepare: Callable[[Bus], Awaitable[None]] | None = None
) -> AsyncIterator[Bus]:
    """Connects. Without ``prepare``, which creates the streams, the mesh must exist."""
    wire: Wire | None = None

    def reconnected() -> None:
        if wire:
            wire.reconnected()

    async with open_connection(settings, name=f"agentmesh {mesh}", on_reconnect=reconnected) as client:
        wire = Wire(client)
        await wire.start()
        bus = Bus(wire, mesh)
        wire.on_reconnect.append(bus.roster.stale.set)
        if prepare:
            await prepare(bus)
        try:
            async with bus.chains.running(), background() as tasks:
                bus.tasks = tasks
                tasks.start_soon(bus.roster.follow)
                try:
                    await bus.roster.refresh()
                except NoStream:
                    raise NotRunning(
                        f"No mesh named {mesh!r} has run on this NATS server. Start it with `agentmesh up`."
                    ) from None
                async with bus.streams.grouping(bus.layout.events):
                    yield bus
        finally:
            # A round trip, so that the last acknowledgements and events are out before we close.
            with anyio.CancelScope(shield=True), suppress(NoAnswer):
                await wire.request(bus.layout.live("nobody"), timeout=1)
