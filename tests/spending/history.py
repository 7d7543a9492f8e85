"""A mesh's store with no node on it, and turns that are only events."""

import time
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.provisioning import Needs
from agentmesh.chains.reporter import Reporter
from agentmesh.settings import NatsSettings
from agentmesh.spending.ledger import Ledger
from agentmesh.spending.reports import reports
from agentmesh.usage import Spent
from tests.bus.mail.costs import requests_of
from tests.waiting import until

CENT = Spent(input=100, output=10, nanos=10**7, priced_turns=1)
NEEDS = Needs(retention=86400, replicas=1)


@asynccontextmanager
async def open_history(url, name):
    prepare = partial(Bus.provision, needs=NEEDS)
    async with open_bus(NatsSettings(url=url), name, prepare=prepare) as bus:
        yield History(bus)


class History:
    def __init__(self, bus):
        self.bus = bus

    async def add(self, *turns):
        """Each is the fields by which it differs from a turn of alpha's that costs a cent."""
        events, last = Reporter(self.bus), (await self.bus.events.bounds())[1]
        usual = {"type": "turn_ended", "chain": "c", "status": "answered", "duration": 1.0}
        usual |= {"recipient": "alpha", "channel": "api", "peer": "ann", "spent": {"small": CENT}}
        for start in range(0, len(turns), 5000):
            lot = turns[start : start + 5000]
            for turn in lot:
                await events.report({"time": time.time()} | usual | turn)
            last += len(lot)
            await until(partial(self._has_stored, last))

    async def fold(self):
        await Ledger(self.bus).fold()

    async def report(self, by="agent", since=None):
        return (await reports(Ledger(self.bus), [by], since))[0]

    async def costs(self, by="agent", since=None):
        return {row.key: row.cost for row in (await self.report(by, since)).rows}

    async def expire(self):
        await self.bus.streams.api(f"STREAM.PURGE.{self.bus.layout.events.name}")

    def requests(self):
        return requests_of(SimpleNamespace(_services=self))

    async def _has_stored(self, last):
        return (await self.bus.events.bounds())[1] >= last
