import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def inject(nats_url, *arguments):
    """Returns the run, and its counts of faults sprung, of cases, and of failures."""
    run = subprocess.run(
        [sys.executable, "-m", "tests.faults.writes", *arguments],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"NATS_URL": nats_url},
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    counts = re.search(r"(\d+) of (\d+) faults sprung, (\d+) failed", run.stdout)
    assert counts
    return run, *map(int, counts.groups())


def test_a_bus_error_or_a_kill_at_any_write_changes_no_outcome(nats_url):
    run, sprung, cases, failed = inject(nats_url, "--seed", os.environ.get("AGENTMESH_TEST_SEED", "1"))
    assert (failed, run.returncode) == (0, 0)
    # A heartbeat, or a write that follows from a race, is not in every run.
    assert sprung > max(0.9 * cases, 600)


def test_it_fails_without_recovery_and_names_the_seed_and_the_write(nats_url):
    case = "seed 7, chat: error after write 2 to agentmesh.MESH.chains.*"
    run, *counts = inject(nats_url, "chat", "--sabotage", "--seed", "7", "--only", case)
    assert (run.returncode, counts) == (1, [1, 1, 1])
    assert f"FAILED {case}\nfault in " in run.stdout
    assert "Attempt._commit" in run.stdout
