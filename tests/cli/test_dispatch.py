import json
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.cli.meshes import HTTP, agent, started, with_client
from tests.cli.rig import Rig


def test_without_a_trigger_it_is_exit_1_and_nothing_starts(tmp_path):
    rig = Rig(tmp_path, agent("echo", triggers=["echo:"]), AGENTMESH_NATS_SERVER="/nonexistent")
    answer = json.loads(rig.run("dispatch", "just talk", expect=1).stdout)
    assert answer["matched"] is False
    assert "trigger" in answer["reason"]
    assert [path.name for path in tmp_path.iterdir()] == ["mesh.toml"]


@pytest.mark.slow
def test_the_trigger_is_cut_and_target_and_instruction_follow(mesh):
    done = mesh.run("dispatch", "用hermes 检查配置", "--target", "src", "--instruction", "Be brief")
    assert done.stdout == f"检查配置\n\nTarget: {mesh.folder}/src\n\nInstruction: Be brief\n"


def test_the_longest_trigger_wins_and_json_holds_the_result_file(mesh):
    task = "很长" * 300
    answer = mesh.json("dispatch", f"用hermes来完成 {task}")
    written = json.loads(Path(answer["result_path"]).read_text())
    assert (answer["matched"], answer["agent"], answer["text"]) == (True, "filer", task)
    for key in ("status", "summary", "artifacts", "error"):
        assert answer[key] == written[key]
    assert Path(answer["artifacts"]["report_path"]).read_text() == task


def test_a_failure_is_not_exit_1(mesh):
    answer = mesh.json("dispatch", "broken: go", expect=4)
    assert (answer["error"], answer["result_path"]) == ("broken failed: out of quota", None)


@pytest.mark.parametrize("waiting", [False, True], ids=["running", "waiting"])
@pytest.mark.slow
def test_a_timeout_leaves_a_result_file(mesh, waiting):
    peer = f"late-{waiting}"
    if waiting:
        ahead = with_client(mesh, lambda client: client.send("gate", "ahead", peer=peer))
        started(mesh, "ahead")
    answer = mesh.json("dispatch", "gate: never", "--peer", peer, "--timeout", "0.5", expect=5)
    if waiting:
        with_client(mesh, lambda client: client.stop(ahead))
    written = json.loads(Path(answer["result_path"]).read_text())
    assert written["status"] == answer["status"] == "timeout"
    assert "Timed out" in written["error"]


def test_an_agents_shell_cannot_shed_its_limits_on_a_temporary_mesh(tmp_path):
    shell = {"AGENTMESH_URL": "http://127.0.0.1:1", "AGENTMESH_TOKEN": "of-another-mesh"}
    rig = Rig(tmp_path, agent("echo", triggers=["echo:"]), **shell)
    done = rig.run("dispatch", "echo: again", "--config", "mesh.toml", expect=4)
    assert "starts no temporary one" in done.stderr


def test_with_no_mesh_the_agents_run_on_temporary_state_without_channels(tmp_path):
    channel = '[channels.api]\ntype = "websocket"\ntoken = "${NOT_SET}"\nagent = "boss"\n'
    tables = HTTP + agent("boss", triggers=["boss:"], results_dir="out") + agent("echo") + channel
    (tmp_path / "tmp").mkdir()
    rig = Rig(tmp_path, tables, TMPDIR=str(tmp_path / "tmp"))
    answer = rig.json("dispatch", "boss: hello")
    assert (
        answer["text"] == json.loads(Path(answer["result_path"]).read_text())["summary"] == "echo says hello"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mesh.toml", "out", "tmp"]
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_a_trigger_that_only_another_node_knows_counts(tmp_path, nats_url, mesh_name):
    shared = f'[mesh]\nname = "{mesh_name}"\n[nats]\nurl = "{nats_url}"\n'
    with Rig(tmp_path / "server", shared + HTTP + agent("echo", triggers=["echo:"])).up():
        assert Rig(tmp_path / "laptop", shared).run("dispatch", "echo: far").stdout == "far\n"


@pytest.mark.slow
def test_post_speaks_in_a_chat_that_the_agent_may_post_to(mesh):
    with connect(f"{mesh.websocket}&userId=ann", proxy=None) as ann:
        chain = mesh.json("post", "--as", "echo", "--to", "api:ann", "-", input=b"The build is green")[
            "chain"
        ]
        frame = json.loads(ann.recv(60))
    assert (frame["from"], frame["text"], frame["chain"]) == ("echo", "The build is green", chain)
    assert "may_post" in mesh.run("post", "--as", "echo", "--to", "api:bob", "hi", expect=2).stderr


@pytest.mark.slow
def test_a_timeout_on_temporary_state_leaves_a_result_file_too(tmp_path):
    rig = Rig(tmp_path, agent("gate", triggers=["gate:"], results_dir="out"))
    answer = rig.json("dispatch", "gate: never", "--timeout", "2", expect=5)
    assert json.loads(Path(answer["result_path"]).read_text())["status"] == "timeout"
