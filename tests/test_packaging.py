"""agentmesh as a user gets it: installed into a new environment, away from the checkout."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from agentmesh.bus.embedded.server import find_server
from tests.commands import Command, run

pytestmark = [pytest.mark.slow, pytest.mark.online, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parent.parent
LOAD_ENTRY_POINTS = """
import sys
from importlib.metadata import distribution

from agentmesh import ConfigError

for entry in distribution("agentmesh").entry_points.select(group="agentmesh.connectors"):
    try:
        assert sys.modules[entry.load().__module__].__file__.startswith(sys.prefix)
        print(entry.name)
    except ConfigError as error:
        assert "the extra `a2a`" in str(error)
        print(f"{entry.name}[a2a]")
"""


@pytest.fixture(scope="module")
def source_files():
    """What a commit of the working tree would hold."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    return [name for name in names.split("\0") if (CHECKOUT / name).is_file()]


@pytest.fixture(scope="module")
def repository(source_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in source_files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=Ann", "-c", "user.email=ann@example.org"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--message", "Copy the working tree")
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("agentmesh-*.whl"))


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel, source_files):
    expected = {name for name in source_files if name.startswith("agentmesh/")}
    expected |= {name.split("/", 2)[2] for name in source_files if is_connector_code(name)}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def is_connector_code(name):
    parts = name.split("/")
    return parts[0] == "connectors" and len(parts) > 3 and parts[2].startswith("agentmesh_")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_mesh_answers(source, wheel, repository, tmp_path):
    scripts = tmp_path / "environment" / "bin"
    run(sys.executable, "-m", "venv", scripts.parent)
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    run(scripts / "python", "-m", "pip", "install", "--no-compile", requirement)
    (scripts / "nats-server").symlink_to(find_server())
    home = shutil.copytree(repository / "examples" / "demo", tmp_path / "home")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AGENTMESH"))}

    agentmesh = Command(scripts / "agentmesh", home, env)
    with agentmesh.up("mesh.toml"):
        assert "5 words, 3 of them different" in agentmesh.ask("editor", "a rose is a rose")["text"]
        ring = agentmesh.ask("rock", "round 1", expect=3)
    assert (ring["status"], ring["reason"], ring["turns"]) == ("stopped", "max_hops", 6)

    connectors = run(scripts / "python", "-c", LOAD_ENTRY_POINTS, cwd=home, env=env).split()
    assert {"python", "openclaw", "hermes-acp", "telegram"} <= set(connectors)
    assert {name for name in connectors if "[" in name} == {"a2a[a2a]", "a2a-server[a2a]"}
