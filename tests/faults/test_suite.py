"""Short runs of the fault suite, and runs that it has to fail."""

import subprocess
from pathlib import Path

import pytest

from tests.faults.checker import check
from tests.faults.figures import describe
from tests.faults.record import select
from tests.faults.suite import Options, run
from tests.servers import recent_server

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.timeout(600)]

SCRIPT = Path(__file__).parents[2] / "scripts" / "faults"


@pytest.mark.parametrize(
    ("cluster", "faults"),
    [
        pytest.param(False, ("kill", "freeze", "cut", "restart"), id="server"),
        pytest.param(True, ("kill", "leader", "restart"), id="cluster"),
    ],
)
async def test_a_short_run_keeps_every_promise(tmp_path, cluster, faults):
    if cluster:
        recent_server()
    lines = await run(tmp_path, Options(messages=800, sessions=40, cluster=cluster, faults=faults))
    print(*describe(lines), sep="\n")
    assert check(lines) == []
    assert len(select(lines, "offered")) == 800 and len(select(lines, "result")) > 780
    assert sorted(fault.kind for fault in select(lines, "fault")) == sorted(faults)
    assert select(lines, "start", attempt=2), "no fault met a running turn"
    assert len({line.node for line in select(lines, "listening")}) > 1


def test_nodes_that_swap_messages_fail_the_command(tmp_path):
    arguments = ["--sabotage", "--messages", "30", "--sessions", "1", "--faults", "--keep", tmp_path / "run"]
    done = subprocess.run([SCRIPT, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done
    assert "order: agent:front:recorded-chat:direct:chat0: request 0 ran after 1" in done.stdout
    assert "FAILED: lost 0, order " in done.stdout


async def test_a_wiped_store_fails_the_check(tmp_path):
    lines = await run(tmp_path, Options(messages=200, sessions=3, faults=("wipe",), patience=3))
    [wipe] = select(lines, "fault")
    accepted = {(line.peer, line.n) for line in select(lines[: wipe.at], "accepted")}
    gone = accepted - {(line.peer, line.n) for line in select(lines, "result")}
    lost = [violation.detail for violation in check(lines) if violation.rule == "lost"]
    assert gone and all(any(detail.startswith(str(key)) for detail in lost) for key in gone)
