"""The benchmarks run, at a tiny size. Their figures are not judged here."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentmesh.bus.embedded.server import find_server
from benchmarks import machine
from benchmarks.options import Options
from benchmarks.report import markdown
from benchmarks.rig import ECHO, Rig
from tests.servers import recent_server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc"),
]

CASES = ["echo", "sessions", "agents", "start"]
SYSTEMS = ["mesh", "jetstream", "skeleton"]
TINY = ["--rounds=1", "--seconds=0.2", "--sessions=205", "--agents=3"]


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", f"--server={find_server()}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # An empty cache has no peer and no host.
        patch.setenv("AGENTMESH_TEST_CACHE", str(tmp_path_factory.mktemp("cache")))
        systems = f"--systems={','.join(SYSTEMS)},a2a,old-mesh"
        done = bench("--json", *TINY, systems, "--commit=no-such-commit", *CASES, "hermes", "openclaw")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def tables(report, case):
    return list(report["cases"][case]["tables"].values())


def test_what_is_missing_is_reported_as_not_run(report):
    notes = [note for case in report["cases"].values() for note in case["notes"]]
    assert {
        "Not run: a2a, since a2a-sdk is not installed.",
        "Not run: old-mesh, since this clone has no commit no-such-commit.",
        "Not run, since Hermes is not installed.",
        "Not run, since OpenClaw is not installed.",
    } <= set(notes)
    figures = report["cases"]["echo"]["figures"]
    assert figures["echo rate, `mesh` against `a2a`"] is None
    assert figures["echo rate, `mesh` against `jetstream`"] > 0


def test_each_system_completes_turns_in_three_processes(report):
    many, one, _ = tables(report, "echo")
    assert [row["system"] for row in many] == [row["system"] for row in one] == SYSTEMS
    scaled = tables(report, "sessions")[0] + tables(report, "agents")[0]
    assert len(scaled) == 5
    for row in many + one + scaled:
        assert row["turns"] >= 1
        assert {"caller CPU µs", "agent CPU µs", "server CPU µs"} <= row.keys()


def test_the_count_of_requests_finds_the_two_stored_hops_of_bare_jetstream(report):
    counted = {(row["system"], row["lanes"]): row for row in tables(report, "echo")[2]}
    assert set(counted["jetstream", 1]["the requests"].split(", ")) >= {"1.00 `requests`", "1.00 `replies`"}
    assert "`agentmesh.default.mail`" in counted["mesh", 1]["the requests"]


def test_the_skeleton_sends_what_the_mesh_sends(report):
    def each_turn(listed):
        """Without the upkeep, which goes by the clock."""
        counts = re.findall(r"([\d.]+) `(agentmesh[^`]+)`", listed)
        return {kind: round(float(count)) for count, kind in counts if float(count) >= 0.95}

    counted = {row["system"]: row for row in tables(report, "echo")[2] if row["lanes"] == 1}
    mesh, skeleton = counted["mesh"], counted["skeleton"]
    for column in ("the requests", "the others"):
        assert each_turn(skeleton[column]) == each_turn(mesh[column]) != {}
    assert skeleton["bytes"] == pytest.approx(mesh["bytes"], rel=0.05)


def test_the_node_and_the_caller_of_an_old_system_load_the_archived_code():
    if not machine.find_commit("HEAD"):
        pytest.skip("needs a git clone")
    with Rig(Options(commit="HEAD")) as rig:
        (rig._old_source / "agentmesh/__init__.py").write_text("raise SystemExit('archived code')")
        with pytest.raises(RuntimeError, match="archived code"):
            rig.mesh({"echo": ECHO}, None, up=True, old=True)
        with pytest.raises(RuntimeError, match="archived code"):
            rig.worker("caller", "mesh", old=True)


@pytest.mark.thorough
def test_every_node_of_a_cluster_takes_turns():
    done = bench("--json", *TINY, f"--server={recent_server()}", "nodes")
    assert done.returncode == 0, done.stderr
    echo, _, slow, *_ = tables(json.loads(done.stdout), "nodes")
    for rows in (echo, slow):
        shares = [[int(share) for share in row["% of turns by node"].split(", ")] for row in rows]
        assert [sum(share > 0 for share in nodes) for nodes in shares] == [1, 2, 3]
        for row in rows:
            assert row["requests"] > 3
            assert row["servers CPU µs"] / 3 <= row["busiest server CPU µs"] < row["servers CPU µs"]


def test_memory_is_read_at_each_tenth_of_the_turns(report):
    memory = tables(report, "sessions")[1]
    assert [row["turn"] for row in memory] == [*range(0, 200, 20), 205]
    assert all({"up", "embedded server", "watchdog"} <= row.keys() for row in memory)


def test_the_markdown_names_the_machine_and_has_a_line_for_each_figure(report):
    text = markdown(report)
    assert report["hardware"] in text
    assert f"nats-server {report['versions']['nats-server']}" in text
    assert "Load average" in text
    for case in CASES:
        figures = report["cases"][case]["figures"]
        shown = [name for name in figures if f"\n| {name} | " in text]
        assert shown == [name for name, value in figures.items() if value is not None] != []


def test_an_unknown_case_is_refused_with_the_known_ones():
    done = bench("ecko")
    assert done.returncode == 2
    assert "there is no case 'ecko'. Choose from echo, " in done.stderr
