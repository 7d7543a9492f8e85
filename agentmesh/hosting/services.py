"""The parts that work on one connection, wired together once."""

from __future__ import annotations

from agentmesh.bus.bus import Bus
from agentmesh.calls.calls import Calls
from agentmesh.calls.tokens import Tokens
from agentmesh.chains.engine import Engine
from agentmesh.chains.intake import Intake
from agentmesh.control.failed import Failed
from agentmesh.control.guidance import Guidance
from agentmesh.control.history import History
from agentmesh.control.stops import Stops
from agentmesh.hosting.tools import Tools
from agentmesh.spending.daily import DailyBudgets
from agentmesh.spending.ledger import Ledger


class Services:
    """What a client, a runner or a tool needs of its mesh."""

    def __init__(self, bus: Bus, tokens: Tokens) -> None:
        self.bus = bus
        self.tokens = tokens
        self.engine = engine = Engine(bus)
        self.events = engine.events
        self.intake = Intake(engine)
        self.calls = Calls(engine, self.intake)
        self.tools = Tools(engine, self.calls)
        self.stops = Stops(engine)
        self.guidance = Guidance(engine, self.stops)
        self.history = History(bus, self.stops)
        self.daily = DailyBudgets(bus)
        self.ledger = Ledger(bus)
        self.failed = Failed(engine, self.intake)

    @classmethod
    async def on(cls, bus: Bus) -> Services:
        return cls(bus, await Tokens.load(bus))
