"""The parts that work on one connection, wired together once."""

from __future__ import annotations

from agentmesh.bus.bus import Bus
from agentmesh.runtime.calls import Calls
from agentmesh.runtime.engine import Engine
from agentmesh.runtime.failed import Failed
from agentmesh.runtime.intake import Intake
from agentmesh.runtime.stops import Stops
from agentmesh.runtime.tokens import Tokens
from agentmesh.runtime.tools import Tools


class Services:
    def __init__(self, bus: Bus, tokens: Tokens) -> None:
        self.bus = bus
        self.tokens = tokens
        self.engine = engine = Engine(bus)
        self.events = engine.events
        self.intake = Intake(engine)
        self.calls = Calls(engine, self.intake)
        self.tools = Tools(engine, self.calls)
        self.stops = Stops(engine)
        self.failed = Failed(engine, self.intake)

    @classmethod
    async def on(cls, bus: Bus) -> Services:
        return cls(bus, await Tokens.load(bus))
