"""``init`` and ``doctor`` with all four real coding agents on the PATH."""

import shutil

import pytest

from agentmesh.bus.embedded.server import find_server
from tests.cli.household import isolated_rig
from tests.real.coding_agents import PROGRAMS

pytestmark = pytest.mark.real


@pytest.fixture
def rig(tmp_path, model):
    """Every program is logged in, and `init` has run."""
    rig = isolated_rig(tmp_path, AGENTMESH_NATS_SERVER=str(find_server()))
    for program in PROGRAMS:
        rig.env |= program.environment(rig.home, model)
    del rig.env["GEMINI_CLI_TRUST_WORKSPACE"]
    rig.run("init", "--hermes", "none")
    return rig


def problems(rig, expect):
    findings = rig.json("doctor", "--timeout", "5m", expect=expect)["findings"]
    print(findings)
    return {
        (found["subject"], found["level"]): f"{found['message']} {found['cure']}"
        for found in findings
        if found["level"] != "ok"
    }


def test_the_entries_of_init_pass_doctor_but_for_geminis_trust(rig):
    found = problems(rig, expect=0)
    assert [*found] == [("agents.gemini", "warning")]
    assert "GEMINI_CLI_TRUST_WORKSPACE" in found["agents.gemini", "warning"]


def test_doctor_says_how_to_log_each_in(rig):
    shutil.rmtree(rig.home)
    rig.home.mkdir()
    rig.env = {name: value for name, value in rig.env.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    found = problems(rig, expect=1)
    assert "ANTHROPIC_API_KEY" in found["agents.claude", "error"]
    assert "codex login" in found["agents.codex", "error"]
    assert "GEMINI_API_KEY" in found["agents.gemini", "error"]
