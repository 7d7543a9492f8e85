"""The mesh's ``.env`` lies in the folder in which a coding agent starts, and above its default workspace."""

import json
import os
from unittest import mock

import pytest

from agentmesh import Mesh
from agentmesh.config import env_file
from tests.coding.scene import Scene, approving
from tests.real.coding_agents import GEMINI, PROGRAMS

pytestmark = [pytest.mark.real, pytest.mark.anyio]


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ), mock.patch.dict(env_file._lent):
        yield


# Only Gemini CLI is known to load such a file.
@pytest.mark.parametrize(
    "program",
    [pytest.param(p, id=p.name, marks=() if p is GEMINI else pytest.mark.thorough) for p in PROGRAMS],
)
async def test_a_program_gets_only_the_lines_that_its_entry_names(program, model, tmp_path):
    (tmp_path / ".env").write_text("NAMED=for-it\nPRIVATE=not-for-it\n")
    env = program.environment(tmp_path / "home", model) | {"NAMED": "${NAMED}"}
    (tmp_path / "mesh.toml").write_text(
        f'[agents.coder]\ntype = "acp"\ncommand = {json.dumps(program.command)}\n'
        "[agents.coder.env]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in env.items())
    )
    seen = tmp_path / ".agentmesh" / "workspaces" / "coder" / "seen"
    Scene(model=model).play(program.run(f"printenv NAMED PRIVATE > {seen}"), "Done.")

    async with Mesh.from_toml(tmp_path / "mesh.toml") as mesh:
        await mesh.ask("coder", "Look.", timeout=120, on_approval=approving(True, []))

    assert seen.read_text().split() == ["for-it"]
