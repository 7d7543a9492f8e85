"""``agentmesh backup`` and ``agentmesh restore``, as an owner runs them."""

import itertools
import json
import os
import stat
import time
from functools import partial

import anyio
import pytest

from agentmesh import Attachment, connect
from agentmesh.backup.cut import streams_of
from tests.backup.scene import bus_of, tree
from tests.cli.meshes import with_client
from tests.cli.rig import Rig
from tests.servers import Cluster
from tests.waiting import until

pytestmark = pytest.mark.slow

TOML = "[mesh]\nshutdown_grace = 0\n" + "".join(
    f'[agents.{name}]\ntype = "python"\nhandler = "tests.backup.agents:{name}"\n{more}'
    for name, more in {
        "counter": "",
        "spender": "daily_tokens = 100\n",
        "lead": "",
        "checker": "",
        "sleeper": "",
    }.items()
)
FILE = Attachment("scan.bin", os.urandom(400_000))


def machine(folder, toml=TOML):
    rig = Rig(folder / "mesh", toml, HOME=str(folder / "home"))
    (folder / "home").mkdir(parents=True)
    return rig


class Life:
    """What a mesh had when its backup began."""

    async def live(self, rig, archive):
        async with connect(rig.folder / "mesh.toml") as client:
            await client.ask("counter", "hello")
            await client.reset("counter")
            self.session = (await client.ask("counter", "hello")).text.removeprefix("1 ")
            for _ in range(2):
                await client.ask("spender", "spend")
            self.waiting = [await client.send("sleeper", f"no. {n}", attachments=[FILE]) for n in range(3)]
            await until((rig.folder / "asked").exists)
            chains = {}

            async def load(peer):
                for number in itertools.count():
                    text = f"{peer}-{number}"
                    # With an id a chain has a record at once. Without, only its message is stored.
                    chain = await client.send("lead", text, peer=peer, id=text if number % 2 else None)
                    chains[chain] = text, time.time()
                    if number % 3 == 2:
                        await client.result(chain, timeout=120)

            async with anyio.create_task_group() as tasks:
                for peer in "abcd":
                    tasks.start_soon(load, peer)
                await until(lambda: len(chains) > 30, 120)
                self.done = await anyio.to_thread.run_sync(partial(rig.run, "backup", archive, "--json"))
                tasks.cancel_scope.cancel()
            began = json.loads(self.done.stdout)["time"]
            self.chains = {chain: text for chain, (text, accepted) in chains.items() if accepted < began}
            assert 30 < len(self.chains) < len(chains)
            self.all_chains = chains

    async def goes_on(self, client):
        assert (await client.ask("counter", "again")).text == f"2 {self.session}"
        assert (await client.ask("spender", "more")).reason == "daily_budget"
        [usage] = [row for row in await client.usage() if row.key == "spender"]
        assert usage.input_tokens == 120
        for number, chain in enumerate(self.waiting):
            result = await client.result(chain, timeout=120)
            assert result.text == f"no. {number}, attempt {1 if number else 2}"
            assert [file.data for file in result.attachments] == [FILE.data]
        for chain, text in self.chains.items():
            assert (await client.result(chain, timeout=120)).text == f"done {text}"

        async def none_hangs():
            heads = [(await client._services.bus.chains.head(chain))[0] for chain in self.all_chains]
            return all(head.chain.ended and head.chain.status == "completed" for head in heads if head)

        await until(none_hangs, 120)


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Taken under load. The mesh has stopped since."""
    folder = tmp_path_factory.mktemp("old")
    life = Life()
    life.rig, life.archive = machine(folder), folder / "backup.zip"
    life.state = life.rig.folder / ".agentmesh"
    with life.rig.up():
        (life.state / "connectors" / "claw").mkdir(parents=True)
        (life.state / "connectors" / "claw" / "device.key").write_text("a key")
        anyio.run(life.live, life.rig, life.archive)
        assert "is not empty" in life.rig.run("restore", life.archive, expect=2).stderr
    return life


def test_a_backup_taken_under_load_restores_on_an_empty_machine(backup, tmp_path):
    assert "holds secrets" in backup.done.stderr
    assert stat.S_IMODE(backup.archive.stat().st_mode) == 0o600
    new = machine(tmp_path)
    (new.folder / "awake").touch()

    assert "Restored the mesh 'default'" in new.run("restore", backup.archive).stdout

    assert tree(new.folder / ".agentmesh" / "connectors") == tree(backup.state / "connectors")
    with new.up() as up:
        with_client(new, backup.goes_on)
    assert "damaged" not in up.log and "deleted" not in up.log


def test_a_stopped_mesh_moves_to_a_cluster(backup, tmp_path):
    backup.rig.run("backup", tmp_path / "stopped.zip")
    with Cluster(tmp_path / "servers") as cluster:
        new = machine(tmp_path, f"{TOML}[nats]\nurl = {json.dumps(cluster.urls)}\nreplicas = 3\n")
        (new.folder / "awake").touch()

        assert new.json("restore", tmp_path / "stopped.zip")["waiting"] >= 3

        async def replicas():
            async with bus_of(cluster.urls, "default") as bus:
                return {info["config"]["num_replicas"] for info in (await streams_of(bus)).values()}

        assert anyio.run(replicas) == {3}
        with new.up():
            with_client(new, backup.goes_on)
            new.run("backup", tmp_path / "cluster.zip")
    assert machine(tmp_path / "back").json("restore", tmp_path / "cluster.zip")["mesh"] == "default"


@pytest.mark.parametrize(
    ("name", "cause"), [("mesh.toml", "own file"), ("./.env", "own file"), ("backups/", "names a folder")]
)
def test_a_slip_in_the_name_writes_nothing(backup, name, cause):
    before = set(backup.rig.folder.iterdir())
    assert cause in backup.rig.run("backup", name, "--force", expect=2).stderr
    assert set(backup.rig.folder.iterdir()) == before


def test_an_agent_can_do_neither(tmp_path):
    rig = Rig(tmp_path, TOML, AGENTMESH_TOKEN="an-agents-token")
    for command in ("backup", "restore"):
        assert "An agent can't" in rig.run(command, "backup.zip", expect=2).stderr
