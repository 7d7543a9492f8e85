"""Whether a turn costs more, and the process grows, with many sessions or many agents."""

import shutil
from pathlib import Path

from benchmarks import machine
from benchmarks.options import Options
from benchmarks.report import Outcome, Row
from benchmarks.rig import ECHO, Rig, System
from benchmarks.samples import Sample, interleave, load_rows, note, rate, ratio
from benchmarks.systems import LANES

_FEW = 100
_IN_MEMORY = Path("/dev/shm")
# Generous, and it counts the log of `up`.
_BYTES_A_TURN = 10_000


def sessions(options: Options) -> Outcome:
    """One long run of real turns, each in a new session, gives the idle sessions and the memory figures."""
    total = options.sessions
    few, many = f"{_FEW} sessions", f"{total:,} idle sessions more"
    # The embedded server syncs every write. On a disk that wait would hide a rise in the cost of a turn.
    has_room = _IN_MEMORY.is_dir() and shutil.disk_usage(_IN_MEMORY).free > total * _BYTES_A_TURN
    in_memory = has_room and not options.sync_always
    parent = _IN_MEMORY if in_memory else None

    old_memory = None
    if options.old_growth:
        with Rig(options, parent) as rig:
            old_memory = _fill(rig.mesh({"echo": ECHO}, None, up=True, old=True), total)

    with Rig(options, parent) as rig:
        crowded = rig.mesh({"echo": ECHO}, None, up=True)
        memory = _fill(crowded, total)
        systems = {few: rig.mesh({"echo": ECHO}, None, up=True), many: crowded}
        for system in systems.values():
            _warm(system, _FEW, options)
        samples = interleave(systems, lambda name: _load(systems[name], _FEW, options), options.rounds or 5)

    early, late = memory[1]["up"], memory[-1]["up"]
    span = f"from turn {total // 10:,} to turn {total:,}"
    outcome = Outcome(
        figures={
            f"rate with {total:,} idle sessions, against {few}": ratio(rate, samples, many, few),
            "resident MB of `up` with a Python agent": max(early, late),
            f"its growth in % {span}": 100 * (late / early - 1),
            f"the embedded server's growth in MB {span}": _servers_growth(memory),
        },
        tables={
            f"At {LANES} lanes": load_rows(samples),
            "Resident MB, as each turn opens a new session": memory,
        },
        notes=[
            "`agentmesh up` with its embedded server, which from 2.10 on syncs every write. "
            f"The state folder is {'in memory, in /dev/shm' if in_memory else 'in the temporary folder'}."
        ],
    )
    if old_memory:
        outcome.figures[f"the same for {options.commit}"] = _servers_growth(old_memory)
        outcome.tables[f"The same for {options.commit}"] = old_memory
    return outcome


def agents(options: Options) -> Outcome:
    count = options.agents
    one, idle, many = "1 agent", f"{count:,} agents, one asked", f"{count:,} agents, all asked in turn"
    present_and_asked = {one: (1, 1), idle: (count, 1), many: (count, count)}
    resident = {}

    def take(name: str) -> Sample:
        # Started afresh each time, or the upkeep of the many would slow the one as well.
        with Rig(options) as rig:
            present, asked = present_and_asked[name]
            system = rig.mesh({f"echo{n}": ECHO for n in range(present)}, rig.server(), up=True, asked=asked)
            busy = max(_FEW, asked)
            _warm(system, busy, options)
            sample = _load(system, busy, options)
            resident[name] = machine.resident_mb(system.others["agent"])
            return sample

    samples = interleave(present_and_asked, take, options.rounds or 5)
    rows = [row | {"up, resident MB": resident[row["system"]]} for row in load_rows(samples)]
    return Outcome(
        figures={f"rate with {name}, against one": ratio(rate, samples, name, one) for name in (idle, many)},
        tables={f"At {LANES} lanes": rows},
    )


def _fill(system: System, total: int) -> list[Row]:
    """Opens that many sessions, and reads the memory at the start and after each tenth."""
    memory, done, tenth = [{"turn": 0} | _memory(system)], 0, total // 10
    for turn in (*range(tenth, 10 * tenth, tenth), total):
        count = turn - done
        sample = system.run(lanes=LANES, turns=count, sessions=count, first_session=_FEW + done)
        done += sample.turns
        memory.append({"turn": done} | _memory(system) | {"turns/s": sample.turns / sample.seconds})
        note(f"{done:,} turns")
    return memory


def _servers_growth(memory: list[Row]) -> float:
    return float(memory[-1]["embedded server"] - memory[1]["embedded server"])


def _warm(system: System, sessions: int, options: Options) -> None:
    system.run(lanes=LANES, sessions=sessions, turns=sessions)
    system.run(lanes=LANES, sessions=sessions, seconds=options.seconds / 4)


def _load(system: System, sessions: int, options: Options) -> Sample:
    return system.run(lanes=LANES, sessions=sessions, seconds=options.seconds)


def _memory(system: System) -> Row:
    server = system.others["server"]
    pids = {"up": system.others["agent"], "embedded server": server, "watchdog": machine.parent_of(server)}
    return {name: machine.resident_mb(pid) for name, pid in pids.items()}
