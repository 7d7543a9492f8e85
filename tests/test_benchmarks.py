"""The benchmarks run, at a tiny size. Their figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from agentmesh.bus.embedded.server import find_server
from benchmarks.report import GOALS, markdown

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc"),
]

CASES = ["echo", "sessions", "agents", "start"]
TINY = ["--rounds=1", "--seconds=0.2", "--sessions=205", "--agents=3", "--systems=mesh,jetstream,a2a"]


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", f"--server={find_server()}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # An empty cache has no peer and no host.
        patch.setenv("AGENTMESH_TEST_CACHE", str(tmp_path_factory.mktemp("cache")))
        done = bench("--json", *TINY, *CASES, "hermes", "openclaw")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def tables(report, case):
    return list(report["cases"][case]["tables"].values())


def test_each_goal_has_a_figure_or_is_reported_as_not_run(report):
    assert [goal["key"] for goal in report["goals"]] == [goal.key for goal in GOALS]
    missing = {goal["key"] for goal in report["goals"] if not isinstance(goal["measured"], float)}
    assert missing == {"rate/synadia", "rate/a2a", "hermes", "hermes/chat", "openclaw"}
    assert missing == {goal["key"] for goal in report["goals"] if goal["meets"] == "not run"}
    assert "Not run: a2a, since a2a-sdk is not installed." in report["cases"]["echo"]["notes"]


def test_each_system_completes_turns_in_three_processes(report):
    many, one, _ = tables(report, "echo")
    assert [row["system"] for row in many] == [row["system"] for row in one] == ["mesh", "jetstream"]
    scaled = tables(report, "sessions")[0] + tables(report, "agents")[0]
    assert len(scaled) == 5
    for row in many + one + scaled:
        assert row["turns"] >= 1
        assert {"caller CPU µs", "agent CPU µs", "server CPU µs"} <= row.keys()


def test_the_count_of_requests_finds_the_two_stored_hops_of_bare_jetstream(report):
    counted = {(row["system"], row["lanes"]): row for row in tables(report, "echo")[2]}
    assert set(counted["jetstream", 1]["the requests"].split(", ")) >= {"1.00 `requests`", "1.00 `replies`"}
    assert "`agentmesh.default.mail`" in counted["mesh", 1]["the requests"]


def test_memory_is_read_at_each_tenth_of_the_turns(report):
    memory = tables(report, "sessions")[1]
    assert [row["turn"] for row in memory] == [*range(0, 200, 20), 205]
    assert all({"up", "embedded server", "its keeper"} <= row.keys() for row in memory)


def test_the_markdown_names_the_machine_and_has_a_line_for_each_goal(report):
    text = markdown(report)
    assert report["hardware"] in text
    assert f"nats-server {report['versions']['nats-server']}" in text
    assert "Load average" in text
    assert "| measure | measured | goal | aim | meets |" in text
    assert all(f"\n| {goal['measure']} | " in text for goal in report["goals"])


def test_an_unknown_case_is_refused_with_the_known_ones():
    done = bench("ecko")
    assert done.returncode == 2
    assert "there is no case 'ecko'. Choose from echo, " in done.stderr
