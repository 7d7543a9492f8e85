"""What ``doctor`` says of a link, for each host. No host runs, so only its findings on the link are read."""

import json
import shutil

import pytest

from agentmesh.config import load_config
from agentmesh.link.checkup import link_findings
from agentmesh.link.install import install
from agentmesh.link.offer import plan_for
from tests.cli.rig import Rig
from tests.servers import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

MESH = """
[http]
listen = "127.0.0.1:{0}"
[channels.hosts]
type = "websocket"
listen = "127.0.0.1:{1}"
[agents.claw]
type = "openclaw"
url = "ws://127.0.0.1:{2}"
[agents.hermes]
type = "hermes-cli"
command = ["false"]
[agents.twin]
type = "hermes-acp"
command = ["false"]
"""


@pytest.fixture
def ports():
    return [free_port() for _ in range(3)]


@pytest.fixture
def rig(tmp_path, monkeypatch, ports):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("HERMES_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".hermes").mkdir()
    (tmp_path / ".openclaw").mkdir()
    (tmp_path / ".openclaw/openclaw.json").write_text("{}")
    return Rig(tmp_path / "mesh", MESH.format(*ports))


async def link(rig, agent):
    plan = await plan_for(rig.folder / "mesh.toml", agent, host_config=None, acpx=False)
    install(plan)
    return plan


async def found(rig, agent):
    findings = await link_findings(load_config(rig.folder / "mesh.toml"), agent)
    return "".join(f"{finding.level}: {finding.message}" for finding in findings)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


async def test_a_host_that_was_never_linked_gets_no_line_and_starts_no_server(rig):
    assert [await found(rig, agent) for agent in ("claw", "hermes")] == ["", ""]
    assert not (rig.folder / ".agentmesh").exists()


@pytest.mark.parametrize("agent", ["claw", "hermes"])
async def test_each_way_in_which_a_link_decays_is_named(rig, ports, agent):
    plan, toml = await link(rig, agent), rig.folder / "mesh.toml"
    assert (await found(rig, agent)).startswith("ok: Its host is linked")
    assert await found(rig, "twin") == ""

    config, plugin = next(iter(plan.edits)), list(plan.files)[-1]
    replace(config, "true", "false")
    assert await found(rig, agent) == f"warning: Its link's settings in {config} have been changed."
    plugin.write_text("of an older agentmesh")
    assert (await found(rig, agent)).startswith(f"warning: Its link is out of date: {plugin}")
    plugin.unlink()
    assert await found(rig, agent) == f"warning: Its link lacks {plugin}."
    replace(toml, f':{ports[1]}"', f':{(moved := free_port())}"')
    said = await found(rig, agent)
    assert said.startswith("error: Its link is broken") and f"ws://127.0.0.1:{moved}" in said
    replace(toml, f"agents.{agent}", "agents.renamed")
    assert "as an agent that this mesh doesn't have" in await found(rig, "renamed")


async def test_a_file_in_json5_that_was_linked_by_hand_is_sound(rig):
    config = next(iter((await link(rig, "claw")).edits))
    config.write_text("// Mine\n" + config.read_text())
    assert (await found(rig, "claw")).startswith("ok")

    token = json.loads(config.read_text().partition("\n")[2])["env"]["vars"]["AGENTMESH_TOKEN"]
    replace(config, token, token[:-4])
    [broken] = await link_findings(load_config(rig.folder / "mesh.toml"), "claw")
    assert (broken.level, "--by-hand" in broken.cure, "--apply" in broken.cure) == ("error", True, False)


async def test_doctor_finds_the_loss_of_the_state_folder_and_its_cure_works(rig):
    for agent in ("claw", "hermes"):
        await link(rig, agent)
    shutil.rmtree(rig.folder / ".agentmesh")

    done = rig.json("doctor", expect=4)

    broken = {
        f["subject"]: (f["level"], f["cure"]) for f in done["findings"] if "the token in" in f["message"]
    }
    assert broken == {
        f"agents.{agent}": ("error", f"Run `agentmesh link {agent} --apply`, and restart the host.")
        for agent in ("claw", "hermes")
    }
    assert "am1." not in str(done)
    await link(rig, "hermes")
    assert (await found(rig, "hermes")).startswith("ok")
