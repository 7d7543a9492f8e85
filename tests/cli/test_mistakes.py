"""Each mistake gets its cause and its cure, and the documented exit code. The rig refuses any traceback."""

import os
import subprocess
import sys

import pytest

from agentmesh.cli import exits
from agentmesh.errors import NotRunning, Refused
from tests.cli.meshes import HTTP, agent
from tests.cli.rig import Rig

pytestmark = pytest.mark.slow


def test_check_accepts_a_valid_file(tmp_path):
    assert "is valid: 1 agent, 0 channels" in Rig(tmp_path, agent("echo")).run("check").stdout


def test_all_mistakes_of_a_file_are_reported_together(tmp_path):
    rig = Rig(tmp_path, "[mesh]\nmax_hop = 3\n" + agent("echo", description="${NOT_SET}"))
    problems = rig.json("check", expect=2)["problems"]
    assert len(problems) == 2
    assert "'max_hops'" in problems[0]
    assert "NOT_SET" in problems[1]
    assert rig.run("up", "mesh.toml", expect=2).stderr == "".join(f"error: {line}\n" for line in problems)


def test_a_missing_file_points_to_init(tmp_path):
    assert "agentmesh init" in Rig(tmp_path).run("check", expect=2).stderr


def test_a_missing_nats_server_is_named(tmp_path):
    rig = Rig(tmp_path, agent("echo"), AGENTMESH_NATS_SERVER=str(tmp_path / "gone"))
    assert "Set it to the path of nats-server" in rig.run("up", "mesh.toml", expect=2).stderr


def test_a_second_up_on_one_state_folder_is_refused(mesh):
    assert f"process {mesh.node.process.pid}" in mesh.run("up", "mesh.toml", expect=2).stderr


def test_an_unknown_agent_gets_the_nearest_name(mesh):
    done = mesh.run("ask", "ecko", "hi", expect=2)
    assert "Did you mean 'echo'?" in done.stderr
    assert done.stderr.count("\n") == 1


def test_asking_with_no_mesh_running_says_how_to_start_one(tmp_path):
    assert "agentmesh up" in Rig(tmp_path, agent("echo")).run("ask", "echo", "hi", expect=4).stderr


def test_an_outside_server_with_no_node_is_no_running_mesh(tmp_path, nats_url, mesh_name):
    rig = Rig(tmp_path, f'[mesh]\nname = "{mesh_name}"\n[nats]\nurl = "{nats_url}"\n' + HTTP + agent("echo"))
    with rig.up():
        rig.run("ask", "echo", "hi")
    assert "No node" in rig.run("ask", "echo", "hi", expect=4).stderr
    assert rig.json("status", expect=4)["connectors"][0]["state"] == "down"
    assert rig.json("trace")["status"] == "completed"


@pytest.mark.parametrize(
    ("arguments", "input", "cause"),
    [
        (["ask", "echo", "hi", "--timeout", "soon"], b"", "a duration such as"),
        (["ask", "echo", "hi", "--file", "gone.txt"], b"", "gone.txt can't be read"),
        (["ask", "echo", "-"], b"\xff\xfe", "not UTF-8"),
        (["ask", "echo", "-"], b" \n", "blank"),
        (["dispatch", "echo: hi", "--save-to", "/dev/null/x"], b"", "can't be used as a folder"),
        (["stop"], b"", "either a chain or --all"),
        (["failed", "--json", "show", "x"], b"", "after `failed show`"),
        (["dispach", "x"], b"", "dispatch"),
    ],
    ids=["duration", "file", "encoding", "blank", "folder", "no chain", "misplaced option", "command"],
)
def test_wrong_usage_is_exit_2(tmp_path, arguments, input, cause):
    assert cause in Rig(tmp_path).run(*arguments, input=input, expect=2).stderr


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (KeyError("bug"), 4),
        (EOFError(), 4),
        (SystemExit(1), 4),
        (SystemExit("words"), 4),
        (ExceptionGroup("", [NotRunning("gone")]), 4),
        (Refused("limit", reason="max_unprompted"), 3),
        (Refused("no", reason="not_allowed"), 2),
    ],
)
def test_no_error_is_exit_1(error, code):
    def command():
        raise error

    assert exits.code_of(exits.finishing(command)) == code


def test_a_closed_output_is_no_error(tmp_path):
    with Rig(tmp_path, agent("echo")).start("check", preexec_fn=lambda: os.close(1)) as process:
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_help_imports_neither_the_runtime_nor_rich():
    script = "import sys, agentmesh.cli as c; c.main(); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "dispatch" in done.stdout
    assert not {"nats", "rich", "anyio", "attrs", "httpx"} & set(done.stderr.split())


def test_acp_without_pipes_says_what_it_is_for(tmp_path):
    command = [sys.executable, "-m", "agentmesh", "acp", "--agent", "echo"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, "is for an ACP client" in done.stderr) == (2, True)
