"""``/metrics``: this node's events, counted for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import anyio
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import Response

from agentmesh.client.door import DoorClient
from agentmesh.errors import BusError
from agentmesh.events import Event
from agentmesh.node.node import Node
from agentmesh.spending.tally import Tally

_TEXT_FORMAT = "text/plain; version=0.0.4"
# From a Python function to a model that works for an hour.
_TURN_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_TIME_TO_MEASURE = 5.0
_USAGE_COUNTERS = (
    ("agentmesh_input_tokens", "Tokens that models read, cached ones included.", "input_tokens"),
    ("agentmesh_output_tokens", "Tokens that models wrote.", "output_tokens"),
    ("agentmesh_cached_tokens", "Input tokens that came from a cache.", "cached_tokens"),
    ("agentmesh_cost_dollars", "The known cost of turns.", "cost"),
    ("agentmesh_unknown_cost_turns", "Turns whose cost is not known, or only in part.", "unknown_turns"),
)


class Metrics:
    """A node's counters. Labels hold only configured names and fixed codes, so no message adds a series."""

    def __init__(self, client: DoorClient, node: Node) -> None:
        self._client = client
        self._node = node
        self._registry = registry = CollectorRegistry()
        connector = ["role", "name"]
        self._turns = Counter("agentmesh_turns", "Turns that ended.", ["agent", "status"], registry=registry)
        self._seconds = Histogram(
            "agentmesh_turn_seconds", "Time of turns.", ["agent"], buckets=_TURN_BUCKETS, registry=registry
        )
        self._drops = Counter("agentmesh_drops", "Messages that were dropped.", ["reason"], registry=registry)
        self._chains = Counter("agentmesh_chains", "Chains that ended.", ["status"], registry=registry)
        self._running = Gauge("agentmesh_turns_running", "Turns that run now.", ["agent"], registry=registry)
        self._up = Gauge("agentmesh_connector_up", "0 while it is down.", connector, registry=registry)
        self._backlog = Gauge(
            "agentmesh_backlog", "Messages that wait or run, in the whole mesh.", connector, registry=registry
        )
        self._usage = _UsageCounters()
        registry.register(self._usage)

    def count(self, event: Event) -> None:
        if tally := Tally.of(event):
            self._usage.add(event.recipient, tally)
        if event.type == "turn_ended":
            self._turns.labels(event.recipient, event.status).inc()
            if event.duration is not None:
                self._seconds.labels(event.recipient).observe(event.duration)
        elif event.type == "chain_ended":
            self._chains.labels(event.status).inc()
        elif event.type == "dropped":
            self._drops.labels(event.reason).inc()

    async def page(self) -> Response:
        waiting = None
        with anyio.move_on_after(_TIME_TO_MEASURE), suppress(BusError):
            waiting = await self._client.backlog()
        # Without NATS the backlog is unknown, and a gap says so better than an old number.
        self._backlog.clear()
        for connector in self._node.status().connectors:
            role, name = connector.role, connector.name
            self._up.labels(role, name).set(connector.state != "down")
            if role == "agent":
                self._running.labels(name).set(connector.running)
            if waiting is not None:
                self._backlog.labels(role, name).set(waiting.get((role, name), 0))
        return Response(generate_latest(self._registry), media_type=_TEXT_FORMAT)


class _UsageCounters(Collector):
    """Not ``Counter``s, which would sum money in floats. A figure that is unknown has no series."""

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def add(self, agent: str, tally: Tally) -> None:
        self._tallies[agent] = self._tallies.get(agent, Tally()) + tally

    def collect(self) -> Iterator[CounterMetricFamily]:
        usages = {agent: tally.usage for agent, tally in self._tallies.items()}
        for name, about, field in _USAGE_COUNTERS:
            family = CounterMetricFamily(name, about, labels=["agent"])
            for agent, usage in usages.items():
                if (value := getattr(usage, field)) is not None:
                    family.add_metric([agent], value)
            yield family
