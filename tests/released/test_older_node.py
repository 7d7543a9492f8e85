"""A node of the first release, run from this repository's history, never undoes a budget."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from agentmesh import ConfigError
from tests.scripted import echo, script
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

RELEASE = "5fb5dda"
NODE = """
import sys, anyio, agentmesh

assert not hasattr(agentmesh, "Usage"), "this is not the old release"
mesh = agentmesh.Mesh(nats=sys.argv[1], name=sys.argv[2])

@mesh.agent("old")
async def old(turn):
    return "from the old node"

async def main():
    async with mesh:
        print("ready", flush=True)
        await anyio.sleep_forever()

anyio.run(main)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "agentmesh"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip("This checkout lacks the release's commit.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def old_node(release, nats_url, mesh_name, tmp_path):
    @asynccontextmanager
    async def running():
        """Yields what it has printed once it is ready, or has ended."""
        with (log := tmp_path / "old.log").open("w") as output:
            node = subprocess.Popen(
                [sys.executable, "-c", NODE, nats_url, mesh_name],
                cwd=release,
                env=os.environ | {"PYTHONPATH": str(release)},
                stdout=output,
                stderr=output,
            )
        try:
            await until(lambda: "ready" in log.read_text() or node.poll() is not None, 120)
            yield log.read_text()
        finally:
            node.kill()
            await anyio.to_thread.run_sync(node.wait)

    return running


@pytest.mark.parametrize("budget", [{"max_cost": 1}, {"max_tokens": 1}], ids=str)
async def test_it_refuses_to_join_a_mesh_that_has_a_budget(make_mesh, old_node, budget):
    script(mesh := make_mesh(**budget), "new", echo)
    async with mesh, old_node() as said:
        assert "ready" not in said and "format 3" in said


async def test_beside_it_work_goes_on_and_what_it_would_undo_is_refused_by_name(make_mesh, old_node):
    async with old_node() as said:
        assert "ready" in said
        script(budgeted := make_mesh(), "new", echo, daily_cost=1)
        with pytest.raises(ConfigError, match="runs an older release, which knows no budgets"):
            async with budgeted:
                pass
        script(mesh := make_mesh(), "new", "@old help", echo)
        script(mesh, "asker", lambda turn: turn.ask_user("Which?"))
        async with mesh:
            assert (await mesh.ask("new", "go")).text == "from the old node"
            with pytest.raises(ConfigError, match="runs an older release, which knows no budgets"):
                await mesh.ask("old", "go", max_cost=1)
            asked = await mesh.result(await mesh.send("asker", "go", questions=True))
            assert "knows no questions" in asked.notices[0].text
            with pytest.raises(ConfigError, match="knows no corrections"):
                await mesh.steer(asked.chain, "briefly")
