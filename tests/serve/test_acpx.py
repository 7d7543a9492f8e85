"""The ``acpx`` command, with which OpenClaw spawns ACP agents."""

import os
import shlex

import anyio
import pytest

from tests.real.cache import CACHE, require
from tests.real.openclaw import NODE
from tests.serve.scene import AGENTMESH

pytestmark = [pytest.mark.anyio, pytest.mark.real]

ACPX = CACHE / "acpx-0.19.1"


@pytest.fixture
def acpx(filed, tmp_path):
    require(ACPX / "installed", "acpx is not installed: run scripts/install-acpx")

    async def remember(turn):
        heard = [*(await turn.memory.get("heard") or []), turn.text]
        await turn.memory.put("heard", heard)
        await turn.progress("heard:")
        return f"heard: {' '.join(heard)}"

    async def run(*arguments, peer=None):
        agent = [
            *AGENTMESH,
            "acp",
            "-c",
            str(filed.file),
            "--agent",
            "worker",
            *(["--peer", peer] if peer else []),
        ]
        command = [NODE, ACPX / "node_modules" / ".bin" / "acpx", "--format", "quiet", "--ttl", "120"]
        done = await anyio.run_process(
            [*command, "--agent", shlex.join(agent), *arguments],
            cwd=tmp_path,
            env={"PATH": f"{NODE.parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)},
            check=False,
        )
        assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
        return done.stdout.decode().strip()

    filed.work = remember
    return run


async def test_spawns_with_one_peer_share_their_history(acpx):
    assert await acpx("exec", "one", peer="ann") == "heard: one"
    assert await acpx("exec", "two", peer="ann") == "heard: one two"
    assert await acpx("exec", "three") == "heard: three"


async def test_a_question_is_answered_by_the_next_spawn(acpx, filed):
    async def work(turn):
        return f"painted {await turn.ask_user('Which colour?', ['red', 'blue'])}"

    filed.work = work
    assert "worker asks: Which colour?\n1. red\n2. blue" in await acpx("exec", "paint", peer="ann")
    assert await acpx("exec", "2", peer="ann") == "painted blue"
    assert len(filed.turns) == 1


async def test_a_session_that_one_process_made_is_loaded_by_the_next(acpx, filed):
    made = await acpx("sessions", "new")
    try:
        assert await acpx("prompt", "one") == "heard: one"
        assert await acpx("prompt", "two") == "heard: one two"
    finally:
        await acpx("sessions", "close")
    assert {turn.origin.peer for turn in filed.turns} == {made}
