"""``init`` and ``doctor`` with all four real coding agents on the PATH."""

import json
import shutil

import pytest

from agentmesh.bus.embedded.server import find_server
from tests.cli.household import isolated_rig
from tests.real.coding_agents import CLAUDE, GEMINI, OPENCODE, PROGRAMS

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


def problems(rig, program, expect):
    findings = rig.json("doctor", "--only", program.name, expect=expect)["findings"]
    assert f"agents.{program.name}" in [found["subject"] for found in findings]
    return [(found["level"], found["cure"]) for found in findings if found["level"] != "ok"]


def test_the_entry_of_init_passes_doctor_until_the_login_is_gone(rig, program):
    found = [(level, "GEMINI_CLI_TRUST_WORKSPACE" in cure) for level, cure in problems(rig, program, 0)]
    assert found == ([("warning", True)] if program is GEMINI else [])
    if program is OPENCODE:  # It tells nothing of its login.
        return

    shutil.rmtree(rig.home)
    rig.home.mkdir()
    rig.env = {name: value for name, value in rig.env.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    with rig.start("doctor", "--only", program.name, "--json") as doctor:
        findings = json.loads(doctor.communicate()[0])["findings"]
    [found] = [found for found in findings if found["level"] != "ok"]
    assert f"Run `{program.name}" in found["cure"]
    # On a busy machine Claude gives up on reading its own login, and then says nothing.
    assert found["level"] == "error" or (program is CLAUDE and "no sign of a login" in found["message"])
