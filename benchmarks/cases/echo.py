"""A short text there and back, through the mesh and through each peer."""

import sys
from typing import Any

from benchmarks import machine, traffic
from benchmarks.options import PEERS, Options
from benchmarks.report import Outcome
from benchmarks.rig import ECHO, Rig, System, pid_of
from benchmarks.samples import interleave, latency, load_rows, rate, ratio
from benchmarks.systems import LANES
from tests.servers import Server, free_port

#: With the packages that each needs in the peers' venv.
SYSTEMS = {
    "mesh": (),
    "up": (),
    "embedded": (),
    "old-mesh": (),
    "old-embedded": (),
    "skeleton": (),
    "skeleton-no-events": (),
    "jetstream": (),
    "synadia": ("synadia-ai-agents", "synadia-ai-agent-service"),
    "faststream": ("faststream",),
    "a2a": ("a2a-sdk", "uvicorn", "httptools"),
}

_USUAL = [name for name in SYSTEMS if name != "old-mesh"]
#: The summary's ratios: of which system, and to which.
_PAIRS = (
    *(("mesh", other) for other in ("jetstream", "synadia", "a2a", "skeleton", "old-mesh")),
    ("embedded", "old-embedded"),
    ("skeleton", "jetstream"),
    ("skeleton-no-events", "jetstream"),
)
_ROUNDS = 5
_TRACED_TURNS = {1: 100, LANES: 5 * LANES}


def run(options: Options) -> Outcome:
    outcome, installed, names = Outcome(), machine.peer_versions(), []
    for name in dict.fromkeys(options.systems or _USUAL):
        if missing := [package for package in SYSTEMS[name] if package not in installed]:
            outcome.notes.append(f"Not run: {name}, since {missing[0]} is not installed.")
        elif name.startswith("old-") and not machine.find_commit(options.commit):
            outcome.notes.append(f"Not run: {name}, since this clone has no commit {options.commit}.")
        else:
            names.append(name)
            outcome.versions |= {package: installed[package] for package in SYSTEMS[name]}

    with Rig(options) as rig:
        # A server each, so that none inherits another's store.
        servers = {name: rig.server() for name in names if name not in ("a2a", "embedded", "old-embedded")}
        systems = {name: _start(rig, name, servers.get(name)) for name in names}
        for system in systems.values():
            system.run(lanes=LANES, seconds=options.seconds / 2)
        rounds, seconds = options.rounds or _ROUNDS, options.seconds
        many = interleave(names, lambda name: systems[name].run(lanes=LANES, seconds=seconds), rounds)
        one = interleave(names, lambda name: systems[name].run(lanes=1, seconds=seconds / 4), rounds)
        sent = [
            {"system": name, "lanes": lanes} | traffic.count(systems[name], [server], lanes, turns)
            for name, server in servers.items()
            for lanes, turns in _TRACED_TURNS.items()
        ]

    outcome.notes.append(
        "`mesh` runs the agent in a `Mesh`; `up` runs it in `agentmesh up`, with its log; "
        "`embedded` is `up` on its own server, which syncs every write. "
        f"The `old-` systems run the code of {options.commit}."
    )
    outcome.figures = {
        f"echo {what}, `{of}` against `{to}`": ratio(measure, samples, of, to)
        for what, measure, samples in (("rate", rate, many), ("latency", latency, one))
        for of, to in _PAIRS
    }
    outcome.tables = {
        f"At {LANES} lanes": [
            row | {"mesh's rate against it": ratio(rate, many, "mesh", row["system"])}
            for row in load_rows(many)
        ],
        "At 1 lane": load_rows(one),
        "Sent to the server in one turn, by caller and agent together": sent,
    }
    return outcome


def _start(rig: Rig, name: str, server: Server | None) -> System:
    if (kind := name.removeprefix("old-")) in ("mesh", "up", "embedded"):
        return rig.mesh({"echo": ECHO}, server, up=kind != "mesh", old=kind != name)
    python = str(PEERS / "bin" / "python") if SYSTEMS[name] else sys.executable
    keys: dict[str, Any] = {"url": server.url} if server else {"port": free_port()}
    if name == "skeleton-no-events":
        name, keys["events"] = "skeleton", False
    agent = rig.worker("agent", name, python, **keys)
    others = {"agent": agent.pid} | ({"server": pid_of(server)} if server else {})
    return System(rig.worker("caller", name, python, **keys), others)
