import json
import logging
import signal
import subprocess

import pytest

from agentmesh.cli.logs import Log
from agentmesh.errors import Reason
from agentmesh.events import Event
from tests.children import alive
from tests.cli.meshes import HTTP, agent, let_through, program, result_of, started, with_client
from tests.cli.rig import Rig
from tests.cli.terminal import CTRL_C, on_terminal
from tests.waiting import until_blocking


def descendants(pid):
    lines = subprocess.run(
        ["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True
    ).stdout.splitlines()
    parents = dict(map(int, line.split()) for line in lines)
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]


def test_the_ready_line_is_the_first_with_that_word_and_names_who_is_down(mesh):
    line = next(line for line in mesh.node.log.splitlines() if "ready" in line)
    assert "The mesh is ready (up: echo, " in line
    assert line.endswith("down: absent)")


def test_the_log_shows_turns_as_text_and_holds_no_secret(mesh):
    token = mesh.json("dashboard")["token"]
    with_client(mesh, lambda client: client.ask("echo", "\x1b[2J[red]a\nb api-secret", peer="logged"))
    mesh.node.wait_for("logged → echo request: \\x1b[2J[red]a b ***\n")
    assert token not in mesh.node.log
    assert "\x1b" not in mesh.node.log


@pytest.mark.parametrize(
    ("reason", "level"),
    [(Reason.QUESTION, "INFO"), (Reason.QUEUED, "INFO"), (Reason.AGENT_DOWN, "WARNING")],
)
def test_a_routine_notice_is_no_warning(caplog, reason, level):
    caplog.set_level(logging.INFO, "agentmesh")
    Log(as_json=True).log_event(Event(type="message", time=0, kind="notice", reason=reason))
    assert [record.levelname for record in caplog.records] == [level]


def test_a_signal_lets_a_running_turn_finish_and_the_json_log_obeys_log_text(tmp_path):
    tables = (
        "[mesh]\nlog_text = false\nshutdown_grace = 600\n" + HTTP + agent("gate") + agent("ready", "echo")
    )
    rig = Rig(tmp_path, tables + agent("elsewhere", description="${NOT_SET}"))
    with rig.up("mesh.toml", "--log-format", "json", "--verbose", "--only", "gate,ready") as up:
        with_client(rig, lambda client: client.send("gate", "confidential"))
        started(rig, "confidential")
        up.process.send_signal(signal.SIGINT)
        up.wait_for("Stopping")
        let_through(rig, "confidential")
        assert up.process.wait(120) == 0
    lines = [json.loads(line) for line in up.log.splitlines()]
    assert next(line for line in lines if "ready" in str(line))["up"] == ["gate", "ready"]
    assert "ready is up" in [line["message"] for line in lines]
    assert [
        line["event"]["status"] for line in lines if line.get("event", {}).get("type") == "chain_ended"
    ] == ["completed"]
    assert "confidential" not in up.log


@pytest.mark.slow
def test_a_second_signal_stops_at_once_and_leaves_no_child(tmp_path):
    sleeper = program(
        "sleeper", "sh", "-c", f"echo x > {tmp_path}/sleep.started; sleep 600", workspace="work"
    )
    rig = Rig(tmp_path, "[mesh]\nshutdown_grace = 600\n" + HTTP + sleeper)
    with rig.up() as up:
        with_client(rig, lambda client: client.send("sleeper", "go"))
        started(rig, "sleep")
        children = descendants(up.process.pid)
        up.process.terminate()
        up.wait_for("Stopping")
        assert up.stop() == 0
    assert len(children) >= 3
    assert not [pid for pid in children if alive(pid)]
    assert "Traceback" not in up.log


@pytest.mark.slow
def test_a_turn_that_outlasts_the_grace_is_run_by_the_next_start(tmp_path):
    rig = Rig(tmp_path, "[mesh]\nshutdown_grace = 0.1\n" + HTTP + agent("gate"))
    with rig.up():
        chain = with_client(rig, lambda client: client.send("gate", "later"))
        started(rig, "later")
    let_through(rig, "later")
    with rig.up():
        assert result_of(rig, chain).text == "so far, so good: later"


@pytest.mark.slow
def test_a_second_signal_ends_a_process_whose_handler_blocks_the_loop(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, time\nasync def run(turn):\n"
        "    pathlib.Path('stuck.started').write_text('x')\n    time.sleep(600)\n"
    )
    rig = Rig(tmp_path, HTTP + '[agents.stuck]\ntype = "python"\nhandler = "stuck:run"\n')
    with rig.up() as up:
        with_client(rig, lambda client: client.send("stuck", "go"))
        started(rig, "stuck")
        children = descendants(up.process.pid)
        up.process.send_signal(signal.SIGINT)
        assert up.stop() in (130, 143)
    until_blocking(lambda: not any(map(alive, children)))


@pytest.mark.slow
def test_a_signal_while_a_handler_is_imported_is_a_clean_stop(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\npathlib.Path('import.started').write_text('x')\ntime.sleep(600)\n"
    )
    rig = Rig(tmp_path, '[agents.slow]\ntype = "python"\nhandler = "slow:run"\n')
    with rig.up(wait=False) as up:
        started(rig, "import")
        assert up.stop() == 0
    assert up.log == ""


@pytest.mark.slow
def test_a_signal_while_the_server_starts_is_a_clean_stop(tmp_path):
    server = tmp_path / "nats-server"
    server.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "nats-server: v2.11.0" && exit\n'
        f"echo $$ > {tmp_path}/server.started; exec sleep 600\n"
    )
    server.chmod(0o755)
    rig = Rig(tmp_path, agent("echo"), AGENTMESH_NATS_SERVER=str(server))
    with rig.up(wait=False) as up:
        pid = int(started(rig, "server"))
        assert up.stop() == 0
    assert not alive(pid)
    assert "ready" not in up.log


@pytest.mark.slow
def test_a_terminal_gets_the_link_with_the_chosen_token(tmp_path):
    rig = Rig(tmp_path, HTTP + 'token = "${BOARD}"\n' + agent("echo"), BOARD="open sesame")
    with on_terminal(rig, "up") as terminal:
        terminal.expect("ready")
        printed = rig.json("dashboard")
        assert printed["token"] == "open sesame" and "sesame" not in printed["link"]
        assert f"{printed['link']}\n" in terminal.screen
        del rig.env["BOARD"]
        assert "http.token" in rig.run("dashboard", expect=2).stderr
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 0
