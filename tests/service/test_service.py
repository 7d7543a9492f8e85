import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agentmesh.config import load_config
from agentmesh.service.job import Job
from agentmesh.service.launchd import LaunchAgent
from tests.cli.household import isolated_rig, put
from tests.cli.meshes import HTTP, program
from tests.real.cache import require
from tests.real.hermes import hermes_command, make_home
from tests.real.model import ScriptedModel
from tests.service.managers import number, read_unit, standing_in
from tests.waiting import until_blocking

pytestmark = pytest.mark.slow
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")

ODD = "my 100%h $HOME ${PATH} \"mesh\" 'é' & <b> \\"
CAT = HTTP + program("cat", "cat")


@pytest.fixture
def manager(tmp_path):
    with standing_in(tmp_path / "manager") as folder:
        yield folder


@pytest.fixture
def rig(tmp_path, manager):
    (tmp_path / ODD).mkdir()
    rig = isolated_rig(tmp_path / ODD, CAT, PATH=f"{manager}:{os.environ['PATH']}", XDG_CONFIG_HOME="")
    rig.env["XDG_RUNTIME_DIR"] = str(tmp_path)
    rig.env.pop("DBUS_SESSION_BUS_ADDRESS", None)
    return rig


@pytest.fixture
def systemd():
    require(shutil.which("systemd-analyze"), "systemd-analyze is not installed")


@on_linux
@pytest.mark.real
@pytest.mark.timeout(600)
def test_the_unit_reaches_the_users_hermes_with_only_its_own_environment(systemd, rig, manager):
    (programs := rig.home / "my programs").mkdir()
    (programs / "hermes").symlink_to(*hermes_command())
    rig.env["PATH"] = f"{programs}:{rig.env['PATH']}"
    put(rig.folder / "mesh.toml", HTTP + 'token = "${DOOR}"\n[agents.hermes]\ntype = "hermes-acp"')
    put(rig.folder / ".env", "DOOR=a-secret-of-the-file")
    put(rig.folder / "typer.py", "raise SystemExit('a file of the mesh stood in for a module')")
    rig.env["PYTHONSAFEPATH"] = "1"

    with ScriptedModel(lambda request: "Hello from Hermes") as model:
        make_home(rig.home / ".hermes", model.url)
        said = rig.run("service", "install", env={"GITHUB_TOKEN": "a-secret-of-the-shell"}).stdout
        assert rig.run("ask", "hermes", "Hello").stdout == "Hello from Hermes\n"

    status = rig.json("service", "status")
    assert status["pid"] == number(manager / "pid") and f"running (process {status['pid']})" in said
    unit = Path(status["file"])
    assert unit.parent == rig.home / ".config/systemd/user" and "a-secret" not in unit.read_text()
    settings = read_unit(unit)
    assert settings["Environment"]["HOME"] == str(rig.home)

    (rig.folder / "mesh.toml").unlink()
    rig.run("service", "remove")
    assert not unit.exists() and not (manager / "enabled").exists()
    assert (manager / "code").read_text() == "0\n"
    assert "has no service" in rig.run("service", expect=4).stdout


@on_linux
@pytest.mark.real
def test_a_variable_of_the_shell_is_missed_then_taken_from_the_file_and_reloaded(systemd, rig, manager):
    put(rig.folder / "mesh.toml", HTTP + program("cat", "${PROGRAM}"))
    rig.env["PROGRAM"] = "cat"

    said = rig.run("service", "install", expect=4).stderr

    assert "uses PROGRAM, which only this shell has" in said and "ended with exit code 2. `journalctl" in said
    assert "not running. It ended with exit code 2" in rig.run("service", "status", expect=4).stdout
    put(rig.folder / ".env", "PROGRAM=cat")
    assert "PROGRAM" not in rig.run("service", "install").stderr

    put(rig.folder / ".env", "PROGRAM=pwd")
    settings = read_unit((manager / "enabled").read_text())
    _, reload = settings["Command Line"]
    assert b"changed" in subprocess.check_output(reload, env=settings["Environment"])
    assert rig.run("ask", "cat", "Where?").stdout == f"{rig.folder}\n"


@on_linux
@pytest.mark.real
def test_with_no_user_manager_it_says_so_and_writes_nothing(systemd, rig):
    rig.env["PATH"] = os.environ["PATH"]
    assert (
        "No systemd user manager answers (Failed to connect" in rig.run("service", "install", expect=2).stderr
    )
    assert "There is no systemctl" in rig.run("service", "install", expect=2, env={"PATH": ""}).stderr
    assert "\nExecStart=" in rig.run("service", "install", "--print").stdout
    assert list(rig.home.iterdir()) == []


def test_it_is_not_installed_beside_a_running_mesh_nor_by_an_agent(rig):
    with rig.up():
        assert "Stop that `agentmesh up`" in rig.run("service", "install", expect=2).stderr
    assert "An agent can't" in rig.run("service", "install", expect=2, env={"AGENTMESH_TOKEN": "x"}).stderr
    assert list(rig.home.iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away")
def test_root_does_not_install_another_users_mesh(rig):
    try:
        os.chown(rig.folder / "mesh.toml", 1000, 1000)
    except OSError:
        pytest.skip("This user namespace has no other user")
    assert "without sudo" in rig.run("service", "install", expect=2).stderr


def test_a_launch_agent_runs_is_replaced_and_is_removed(rig, manager, monkeypatch):
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, rig.env[name])
    config = load_config(rig.folder)
    agent, pids = LaunchAgent(config.path), set()

    for starts in (1, 2):
        anyio.run(agent.install, Job.of(config, None))
        until_blocking(lambda n=starts: (manager / "log").read_text().count("The mesh is ready") == n, 120)
        pids.add(anyio.run(agent.state).pid)

    assert len(pids) == 2 and number(manager / "pid") in pids
    assert agent.file.parent == rig.home / "Library/LaunchAgents"
    anyio.run(agent.remove)
    assert not agent.file.exists() and (manager / "code").read_text() == "0\n"
