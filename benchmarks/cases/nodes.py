"""One, two and three nodes as replicas of an agent, on one cluster of three servers."""

import re
import secrets
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any, NamedTuple

import httpx

from benchmarks import traffic
from benchmarks.options import Options
from benchmarks.report import Outcome, Row
from benchmarks.rig import ECHO, Child, Rig, System, pid_of
from benchmarks.samples import Sample, interleave, rate, ratio, speed_columns
from benchmarks.systems import LANES, SLOW_TURN, TIMEOUT
from tests.servers import free_port

_SLOTS = 8
_SLOW_ECHO = {"type": "python", "handler": "benchmarks.systems.mesh:slow_echo", "concurrency": _SLOTS}
_AGENTS = {"echo": ECHO, "slow": _SLOW_ECHO}
_SIZES = {"1 node": 1, "2 nodes": 2, "3 nodes": 3}
_ROUNDS = 3
#: The streams that a turn writes to, and the agents' consumers.
_LED = ("mail", "state", "chains", "events", *(f"agent-{name}" for name in _AGENTS))


class Load(NamedTuple):
    """Whom to ask, and for which part of ``--seconds``."""

    agent: str
    lanes: int
    length: float
    traced_turns: int


_ECHO = f"Echo at {LANES} lanes"
_SLOW = f"{1e3 * SLOW_TURN:g} ms a turn and {_SLOTS} at once on each node, at {LANES} lanes"
_LOADS = {
    _ECHO: Load("echo", LANES, 0.75, 5 * LANES),
    "Echo at 1 lane": Load("echo", 1, 0.25, 50),
    _SLOW: Load("slow", LANES, 1, LANES),
}


class Replicas:
    """One mesh whose nodes come and go, so that every size has the same streams and the same leaders."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._token = secrets.token_hex(16)
        headers = {"Authorization": f"Bearer {self._token}"}
        self._http = rig.enter_context(httpx.Client(headers=headers, timeout=TIMEOUT, trust_env=False))
        self.servers = rig.cluster().servers
        #: Each with the port of its metrics.
        self._nodes: list[tuple[Child, int]] = []
        self.resize(1)
        config = rig.config(nats=self._nats(0))
        self._callers = {name: rig.worker("caller", "mesh", config=config, agents=[name]) for name in _AGENTS}

    def resize(self, size: int) -> None:
        while len(self._nodes) > size:
            self._nodes.pop()[0].stop()
        while (index := len(self._nodes)) < size:
            port = free_port()
            http = {"listen": f"127.0.0.1:{port}", "token": self._token}
            config = self._rig.config(agents=_AGENTS, nats=self._nats(index), http=http)
            self._nodes.append((self._rig.up(config), port))

    def system(self, agent: str) -> System:
        nodes = {f"node {index}": node.pid for index, (node, _) in enumerate(self._nodes)}
        servers = {f"server {index}": pid_of(server) for index, server in enumerate(self.servers)}
        return System(self._callers[agent], nodes | servers)

    def turns_by_node(self) -> list[float]:
        answered = r'(?m)^agentmesh_turns_total\{.*status="answered".*\} (.+)$'
        pages = [self._get(port, "metrics").text for _, port in self._nodes]
        return [sum(map(float, re.findall(answered, page))) for page in pages]

    def leaders(self) -> Row:
        state = self._get(self.servers[0].config["http_port"], "jsz?streams=true&consumers=true").json()
        streams = [stream for account in state["account_details"] for stream in account["stream_detail"]]
        parts = [part for stream in streams for part in (stream, *stream.get("consumer_detail", ()))]
        by_name = {part["name"].removeprefix("agentmesh_default_"): part for part in parts}
        return {name: by_name[name]["cluster"]["leader"] for name in _LED}

    def _nats(self, index: int) -> dict[str, Any]:
        return {"url": self.servers[index].url, "replicas": len(self.servers)}

    def _get(self, port: int, path: str) -> httpx.Response:
        return self._http.get(f"http://127.0.0.1:{port}/{path}").raise_for_status()


def run(options: Options) -> Outcome:
    samples: dict[str, dict[str, list[Sample]]] = {title: {size: [] for size in _SIZES} for title in _LOADS}
    turns = {(title, name): [0.0] * size for title in _LOADS for name, size in _SIZES.items()}
    sent = {}
    with Rig(options) as rig:
        replicas = Replicas(rig)

        def take(name: str) -> None:
            replicas.resize(_SIZES[name])
            replicas.system("echo").run(lanes=LANES, seconds=options.seconds / 4)
            for title, load in _LOADS.items():
                system, before = replicas.system(load.agent), replicas.turns_by_node()
                sample = system.run(lanes=load.lanes, seconds=options.seconds * load.length)
                samples[title][name].append(sample)
                for index, after in enumerate(replicas.turns_by_node()):
                    turns[title, name][index] += after - before[index]

        interleave(_SIZES, take, options.rounds or _ROUNDS)
        leaders = replicas.leaders()
        for name, size in reversed(_SIZES.items()):
            replicas.resize(size)
            for title, load in _LOADS.items():
                system = replicas.system(load.agent)
                # A node that has left was the last to write some cursors, which costs the others a read.
                system.run(lanes=load.lanes, turns=load.lanes)
                sent[title, name] = traffic.count(system, replicas.servers, load.lanes, load.traced_turns)

    tables = {
        title: [
            {"system": name}
            | speed_columns(taken)
            | _cpu_columns(taken)
            | {"% of turns by node": _shares(turns[title, name]), "requests": sent[title, name]["requests"]}
            for name, taken in by_size.items()
        ]
        for title, by_size in samples.items()
    }
    tables[f"Sent to the servers in one echo turn at {LANES} lanes"] = [
        {"system": name} | sent[_ECHO, name] for name in _SIZES
    ]
    tables["Leaders. The caller is on n0, and the nodes on n0, n1 and n2"] = [leaders]
    return Outcome(
        figures={
            f"rate of {agent} on {name}, against 1 node": ratio(rate, samples[title], name, "1 node")
            for agent, title in (("an echo", _ECHO), ("a slow agent", _SLOW))
            for name in list(_SIZES)[1:]
        },
        tables=tables,
    )


def _cpu_columns(samples: list[Sample]) -> Row:
    def column(kind: str, combine: Callable[[Iterable[float]], float]) -> float:
        return 1e6 * median(
            combine(cpu for role, cpu in sample.cpu.items() if role.startswith(kind)) / sample.turns
            for sample in samples
        )

    return {
        "caller CPU µs": column("caller", sum),
        "nodes CPU µs": column("node", sum),
        "servers CPU µs": column("server", sum),
        "busiest server CPU µs": column("server", max),
    }


def _shares(turns: list[float]) -> str:
    return ", ".join(f"{100 * count / sum(turns):.0f}" for count in turns)
