"""A node or a client of the first release works beside this code, or is refused by name."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from agentmesh import Attachment, ConfigError, Reply, connect
from tests.scripted import echo, gather, script
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NODE = """
import sys, anyio, agentmesh

assert not hasattr(agentmesh, "Usage"), "this is not the old release"
mesh = agentmesh.Mesh(nats=sys.argv[1], name=sys.argv[2])

@mesh.agent("old")
async def old(turn):
    return "from the old node"

@mesh.agent("tally", concurrency=2)
async def tally(turn):
    heard = [*(await turn.memory.get("heard") or []), turn.text]
    await turn.memory.put("heard", heard)
    return " ".join(["old", *heard])

async def main():
    async with mesh:
        print("ready", flush=True)
        await anyio.sleep_forever()

anyio.run(main)
"""
CLIENT = """
import json, sys, anyio, agentmesh

assert not hasattr(agentmesh, "Usage"), "this is not the old release"

async def main():
    async with agentmesh.connect(nats=sys.argv[1], name=sys.argv[2]) as client:
        file = agentmesh.Attachment("a.txt", b"small")
        first, again = [await client.ask("lead", "go", attachments=[file], id="once") for _ in "12"]
        ring = await client.ask("ping", "go")
        print(json.dumps({
            "plain": (await client.ask("echo", "hello")).text,
            "delegated": [first.text, first.attachments[0].data.decode(), again.chain == first.chain],
            "ring": [ring.status, ring.reason, ring.turns],
            "up": sorted(one.name for one in (await client.status()).connectors if one.state == "up"),
            "sessions": [one.key for one in await client.sessions("echo")],
        }))

anyio.run(main)
"""


def _as_released(release):
    return {"cwd": release, "env": os.environ | {"PYTHONPATH": str(release)}}


@pytest.fixture
def old_node(release, nats_url, mesh_name, tmp_path):
    @asynccontextmanager
    async def running():
        """Yields what it has printed once it is ready, or has ended."""
        with (log := tmp_path / "old.log").open("w") as output:
            node = subprocess.Popen(
                [sys.executable, "-c", NODE, nats_url, mesh_name],
                stdout=output,
                stderr=output,
                **_as_released(release),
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


async def test_replicas_of_both_releases_keep_each_sessions_order(make_mesh, old_node, nats_url, mesh_name):
    @(mesh := make_mesh(shutdown_grace=60)).agent("tally", concurrency=2)
    async def tally(turn):
        heard = [*(await turn.memory.get("heard") or []), turn.text]
        await turn.memory.put("heard", heard)
        return " ".join(["new", *heard])

    sent = {f"peer-{number}": [] for number in range(8)}

    async def burst(peer):
        """Returns the releases that answered."""
        texts, chains, releases = sent[peer], {}, set()
        for _ in range(4):
            texts.append(str(len(texts)))
            chains[await client.send("tally", texts[-1], peer=peer)] = list(texts)
        for chain, so_far in chains.items():
            release, *heard = (await client.result(chain, timeout=60)).text.split()
            assert heard == so_far
            releases.add(release)
        return releases

    async def answered_by(*releases):
        return set().union(*await gather(*(burst(peer) for peer in sent))) == {*releases}

    async with old_node(), connect(nats=nats_url, name=mesh_name) as client:
        assert await answered_by("old")
        async with mesh:
            await until(lambda: answered_by("old", "new"), 60)
        assert await answered_by("old")


async def test_its_client_is_served_by_a_new_node(make_mesh, release, nats_url, mesh_name):
    def shout(turn):
        return Reply("louder", [Attachment("b.txt", turn.attachments[0].data.upper())])

    async def lead(turn):
        answer = await turn.ask("shout", "do it", attachments=turn.attachments)
        return Reply(answer, answer.attachments)

    script(mesh := make_mesh(), "echo", echo)
    script(mesh, "lead", lead)
    script(mesh, "shout", shout)
    script(mesh, "ping", "@pong your move")
    script(mesh, "pong", "@pang your move")
    script(mesh, "pang", "@ping your move")
    async with mesh:
        ran = await anyio.run_process(
            [sys.executable, "-c", CLIENT, nats_url, mesh_name], check=False, **_as_released(release)
        )
    assert ran.returncode == 0, ran.stderr.decode()
    assert json.loads(ran.stdout) == {
        "plain": "hello",
        "delegated": ["louder", "SMALL", True],
        "ring": ["stopped", "max_hops", 10],
        "up": ["echo", "lead", "pang", "ping", "pong", "shout"],
        "sessions": ["agent:echo:api:direct:local"],
    }
