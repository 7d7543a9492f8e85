"""What Linux tells of the machine and of its processes."""

import ctypes
import os
import platform
import re
import subprocess
import time
from importlib import metadata
from pathlib import Path

from benchmarks.options import PEERS

ROOT = Path(__file__).parent.parent

_libc = ctypes.CDLL(None)


def cpu_seconds(pid: int) -> float:
    """Of all its threads. /proc counts in steps of 10 ms, which is too coarse for a short sample."""
    clock = ctypes.c_int()
    if error := _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def resident_mb(pid: int) -> float:
    return _megabytes(f"/proc/{pid}/status", "VmRSS")


def parent_of(pid: int) -> int:
    return int(_field(f"/proc/{pid}/status", "PPid"))


def hardware() -> str:
    model = _field("/proc/cpuinfo", "model name") or platform.machine()
    memory = _megabytes("/proc/meminfo", "MemTotal") / 1000
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory:.1f} GB, Linux {platform.release()}"


def peer_versions() -> dict[str, str]:
    folders = [str(folder) for folder in PEERS.glob("lib/python*/site-packages")]
    return {found.name: found.version for found in metadata.distributions(path=folders)}


def find_commit(name: str) -> str:
    """Its short id, or nothing if this clone lacks it."""
    return _output("git", "rev-parse", "--verify", "--short", "--end-of-options", f"{name}^{{commit}}")


def versions(server: Path) -> dict[str, str]:
    commit = _output("git", "describe", "--always", "--dirty")
    return {
        "agentmesh": metadata.version("agentmesh") + (commit and f" ({commit})"),
        "Python": platform.python_version(),
        "nats-py": metadata.version("nats-py"),
        "nats-server": _output(str(server), "--version").rpartition(" v")[2],
    }


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip()
    except FileNotFoundError:
        return ""


def _field(path: str, name: str) -> str:
    match = re.search(rf"(?m)^{name}\s*:\s*(.*)$", Path(path).read_text())
    return match[1] if match else ""


def _megabytes(path: str, name: str) -> float:
    return int(_field(path, name).removesuffix(" kB")) * 1024 / 1e6
