"""What any release has stored opens whole in this one."""

import json
import tarfile
import zipfile
from pathlib import Path

import pytest

from agentmesh import Mesh
from agentmesh.backup.archive import FORMAT
from agentmesh.bus.records.codec import NEWEST_FORMAT
from agentmesh.testing import TestChannel
from tests.backup.scene import put_back, save
from tests.scripted import echo, script
from tests.servers import recent_server
from tests.stored.scene import RETENTION, Inviting, add_spender, count_turns

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "server", ["system", *(pytest.param(way, marks=pytest.mark.slow) for way in ("recent", "restored"))]
)
@pytest.mark.parametrize("version", range(1, NEWEST_FORMAT + 1))
async def test_a_stored_mesh_finishes_its_work(tmp_path, monkeypatch, version, server):
    with tarfile.open(Path(__file__).parent / f"format-{version}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    scene = json.loads((tmp_path / "scene.json").read_text())
    if server == "recent":
        monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(recent_server()))

    if server == "restored":
        await save(Mesh(state_dir=tmp_path), tmp_path / "backup.zip")
        await finish_the_work(tmp_path / "restored", scene, version, tmp_path / "backup.zip")
    else:
        await finish_the_work(tmp_path, scene, version)


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_stored_backup_restores_and_finishes_its_work(tmp_path, version):
    path = Path(__file__).parent / f"backup-{version}.zip"
    with zipfile.ZipFile(path) as archive:
        scene = archive.read("folder/workspaces/worker/scene.json")
        records = json.loads(archive.read("agentmesh-backup.json"))["records"]

    await finish_the_work(tmp_path, json.loads(scene), records, path)

    work = tmp_path / "workspaces" / "worker"
    assert ((work / "link").readlink(), (work / "link").read_bytes()) == (Path("scene.json"), scene)
    assert ((work / "春 %41.sh").read_text(), (work / "春 %41.sh").stat().st_mode & 0o777) == ("true", 0o750)


async def finish_the_work(state_dir, scene, version, backup=None):
    mesh = Mesh(state_dir=state_dir, retention=RETENTION, max_turns=100)
    counter = script(mesh, "counter", count_turns)
    for name in ("boss", "spreader", "hand"):
        script(mesh, name, echo)
    worker = script(mesh, "worker", lambda turn: f"did {turn.text[-5:]} {[a.data for a in turn.attachments]}")
    script(mesh, "asker", lambda turn: turn.ask("counter", "asked"))
    add_spender(mesh)
    mesh.add("chat", chat := TestChannel(), agent="counter")
    mesh.add("door", door := Inviting(), agent="counter")
    if backup:
        await put_back(mesh, backup)
    async with mesh:
        assert {row.chain for row in (await mesh.history.find()).rows} >= set(scene["chains"].values())
        assert (await mesh.history.get(scene["chains"]["ended"][:8])).messages[-1].text == "春 1"
        limited, guided = (scene["chains"].pop(name, None) for name in ("limited", "guided"))
        texts = {name: (await mesh.result(chain)).text for name, chain in scene["chains"].items()}
        if version > 1:
            assert texts.pop("wide") == "\n\n".join(f"[hand] {number}" for number in range(40))
        assert texts == {
            "ended": "春 1",
            "delegating": "[counter] counter worker count 1\n\n[worker] did count []",
            "asking": "asked 1",
            "with a file": "did one [b'a']",
            "with no record": "did two []",
        }
        assert ([(turn.text[-5:], turn.attempt) for turn in worker], counter) == (
            [("count", 2), ("one", 1), ("two", 1)],
            [],
        )
        assert await mesh.send("counter", "again", peer="ann", id="order-17") == scene["chains"]["ended"]
        assert (await mesh.ask("counter", "next", peer="ann")).text == "next 2"
        assert counter[0].session_key == "agent:counter:api:direct:ann:new:1"
        (aside,) = await mesh.failed.list()
        await mesh.failed.retry(aside.id)
        sent = await chat.wait_for(count=2)
        assert sorted((message.origin.peer, message.text) for message in sent) == [
            ("ann", "hello 1"),
            ("bob", "hello 1"),
        ]
        assert mesh._services.tokens.check(scene["token"]).agent == "boss"
        if version > 2:
            assert list((await door.inbox()).guests()) == ["77"]
            assert (await mesh.people.list("door"))[0].name == "Gül"
            assert "did count" in (await mesh.result(await mesh.resume(limited))).text
            assert await mesh.answer(guided, "2")
            result = await mesh.result(guided)
            assert (result.text, result.usage.cost) == ("that, briefly", 0.75)
