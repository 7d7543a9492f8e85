"""How long a new process takes, from its start to its end."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from statistics import median

from benchmarks.options import Options
from benchmarks.report import Outcome
from benchmarks.samples import interleave

_STATEMENTS = ("pass", "import nats", "import agentmesh", "from agentmesh import Mesh")
_COMMANDS = {statement: [sys.executable, "-c", statement] for statement in _STATEMENTS} | {
    "agentmesh --help": [str(Path(sysconfig.get_path("scripts")) / "agentmesh"), "--help"]
}
_OURS = [name for name in _COMMANDS if "agentmesh" in name]


def run(options: Options) -> Outcome:
    # An installed package has its bytecode, so the round that isn't timed must be free to write ours.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def take(name: str) -> float:
        began = time.perf_counter()
        subprocess.run(_COMMANDS[name], env=env, stdout=subprocess.DEVNULL, check=True)
        return 1e3 * (time.perf_counter() - began)

    interleave(_COMMANDS, take, 1)
    samples = interleave(_COMMANDS, take, options.rounds or 11)
    rows = [
        {
            "command": f"`{name}`",
            "runs": len(ms),
            "median ms": median(ms),
            "fastest": min(ms),
            "slowest": max(ms),
        }
        for name, ms in samples.items()
    ]
    baseline = median(samples["import nats"])
    return Outcome(
        figures={f"`{name}`, against `import nats`": median(samples[name]) / baseline for name in _OURS},
        tables={"The whole process, with the interpreter's own start": rows},
    )
