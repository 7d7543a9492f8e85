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
    total, tenth = options.sessions, options.sessions // 10
    few, many = f"{_FEW} sessions", f"{total:,} idle sessions more"
    # The embedded server syncs every write. On a disk that wait would hide a rise in the cost of a turn.
    has_room = _IN_MEMORY.is_dir() and shutil.disk_usage(_IN_MEMORY).free > total * _BYTES_A_TURN
    in_memory = has_room and not options.sync_always

    with Rig(options, _IN_MEMORY if in_memory else None) as rig:
        crowded = rig.mesh({"echo": ECHO}, None, up=True)
        memory, done = [{"turn": 0} | _memory(crowded)], 0
        for turn in (*range(tenth, 10 * tenth, tenth), total):
            count = turn - done
            sample = crowded.run(lanes=LANES, turns=count, sessions=count, first_session=_FEW + done)
            done += sample.turns
            memory.append({"turn": done} | _memory(crowded) | {"turns/s": sample.turns / sample.seconds})
            note(f"{done:,} turns")

        systems = {few: rig.mesh({"echo": ECHO}, None, up=True), many: crowded}
        for system in systems.values():
            _warm(system, _FEW, options)
        samples = interleave(systems, lambda name: _load(systems[name], _FEW, options), options.rounds or 5)

    early, late = memory[1]["up"], memory[-1]["up"]
    return Outcome(
        figures={
            "sessions": ratio(rate, samples, many, few),
            "memory": max(early, late),
            "growth": 100 * (late / early - 1),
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
        figures={"agents": ratio(rate, samples, many, one), "agents/idle": ratio(rate, samples, idle, one)},
        tables={f"At {LANES} lanes": rows},
    )


def _warm(system: System, sessions: int, options: Options) -> None:
    system.run(lanes=LANES, sessions=sessions, turns=sessions)
    system.run(lanes=LANES, sessions=sessions, seconds=options.seconds / 4)


def _load(system: System, sessions: int, options: Options) -> Sample:
    return system.run(lanes=LANES, sessions=sessions, seconds=options.seconds)


def _memory(system: System) -> Row:
    server = system.others["server"]
    pids = {"up": system.others["agent"], "embedded server": server, "its keeper": machine.parent_of(server)}
    return {name: machine.resident_mb(pid) for name, pid in pids.items()}
