"""A py-spy profile under the echo load. It has a run of its own, since sampling slows the process."""

import math
import re
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.options import PEERS, Options
from benchmarks.report import Outcome, Row
from benchmarks.rig import ECHO, Rig
from benchmarks.systems import LANES

_LISTED = 30
#: By the file of a function. The first that fits counts.
_PARTS = {
    "making, encoding and decoding records": r"cattrs|attrs generated|bus/records/codec",
    "anyio's tasks and cancel scopes": r"anyio/|weakref",
    "asyncio and the socket": r"asyncio/|selectors",
    "the NATS protocol": r"\(nats/|bus/nats/fast_path|bus/nats/fixes",
    "mailboxes, locks and requests": r"agentmesh/bus/",
    "routing": r"agentmesh/routing/",
    "running the turn, and its events": r"agentmesh/",
    "the rest": r"",
}


def run(options: Options) -> Outcome:
    spy, path = PEERS / "bin" / "py-spy", PEERS.parent / f"profile-{options.profile}.txt"
    if not spy.exists():
        return Outcome(notes=["Not run, since py-spy is not installed."])
    with Rig(options) as rig:
        system = rig.mesh({"echo": ECHO}, rig.server(), up=options.systems == ["up"])
        system.run(lanes=LANES, seconds=options.seconds / 2)
        command = [str(spy), "record", f"--pid={system.pids[str(options.profile)]}", f"--output={path}"]
        command += [
            "--format=raw",
            "--function",
            "--rate=250",
            f"--duration={math.ceil(5 * options.seconds)}",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as recording:
            while recording.poll() is None:
                system.run(lanes=LANES, seconds=options.seconds)
    if recording.returncode:
        raise RuntimeError("py-spy failed. It needs leave to trace: root, or kernel.yama.ptrace_scope=0.")
    own, within = _samples(path)
    return Outcome(
        notes=[f"The stacks are in {path}, in the collapsed form that flame graph tools read."],
        tables={
            f"Where the {options.profile} spends its time": _parts(own),
            "By function": _busiest(own, within),
        },
    )


def _samples(path: Path) -> tuple[Counter[str], Counter[str]]:
    """For each function, those in itself, and those with its calls."""
    own: Counter[str] = Counter()
    within: Counter[str] = Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        within.update(dict.fromkeys(frames, int(count)))
    return own, within


def _parts(own: Counter[str]) -> list[Row]:
    parts: Counter[str] = Counter()
    for frame, count in own.items():
        parts[next(part for part, files in _PARTS.items() if re.search(files, frame))] += count
    return [{"part": part, "%": 100 * count / own.total()} for part, count in parts.most_common()]


def _busiest(own: Counter[str], within: Counter[str]) -> list[Row]:
    share = 100 / max(1, own.total())
    return [
        {"function": f"`{frame}`", "% in itself": share * count, "% with its calls": share * within[frame]}
        for frame, count in own.most_common(_LISTED)
    ]
