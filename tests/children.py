"""Telling whether a process that a test caused is still there."""

import subprocess

from tests.waiting import until


def alive(pid):
    """A zombie is dead: it only waits for the system to collect it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def pids_in(path, timeout=60):
    """Waits for a line of process ids in this file."""
    await until(lambda: path.exists() and path.read_text().endswith("\n"), timeout)
    return [int(word) for word in path.read_text().split()]
