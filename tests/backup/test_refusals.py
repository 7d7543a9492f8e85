"""What a backup and a restore refuse, and what they leave behind when they fail."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import anyio
import pytest

from agentmesh import Mesh, connect
from agentmesh.backup import archive, folder
from agentmesh.backup.refill import Refill
from agentmesh.errors import BusError, ConfigError, NotRunning, UsageError
from tests.backup.scene import put_back, save, tree
from tests.servers import Server

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

MANIFEST = "agentmesh-backup.json"


def mesh_in(state_dir, **settings):
    mesh = Mesh(state_dir=state_dir, shutdown_grace=0, **settings)

    @mesh.agent("counter")
    async def counter(turn):
        await turn.memory.put("count", count := (await turn.memory.get("count") or 0) + 1)
        return str(count)

    return mesh


@pytest.fixture(scope="module")
async def old(tmp_path_factory):
    """A stopped mesh's state folder, with backup.zip beside it."""
    state = tmp_path_factory.mktemp("old") / "state"
    async with mesh_in(state) as mesh:
        await mesh.ask("counter", "one")
    work = state / "workspaces" / "counter"
    (work / "empty").mkdir(parents=True)
    for name in ("run.sh", "名 %41\n\\.txt", os.fsdecode(b"latin-\xe9")):
        (work / name).write_text("content")
    (work / "run.sh").chmod(0o750)
    os.utime(work / "run.sh", (10**8, 10**8))
    (work / "elsewhere").symlink_to(state.parent)
    (work / "nowhere").symlink_to("missing")
    os.mkfifo(work / "pipe")
    await save(mesh_in(state), state.parent / "backup.zip")
    (work / "pipe").unlink()
    return state


@pytest.fixture
def backup(old):
    return old.parent / "backup.zip"


def edited(backup, path, edit, members=()):
    with zipfile.ZipFile(backup) as source, zipfile.ZipFile(path, "w") as copy:
        manifest = json.loads(source.read(MANIFEST))
        edit(manifest)
        content = {name: source.read(name) for name in source.namelist()}
        for name, data in (content | dict(members) | {MANIFEST: json.dumps(manifest)}).items():
            copy.writestr(name, data)
    return path


def content_of(path):
    with archive.reading(path) as reader:
        manifest = reader.manifest
        files = [reader.content(item).read() for item in manifest.items if item.kind == "file"]
        return manifest, files, [list(reader.messages(stream)) for stream in manifest.streams]


async def test_files_come_back_with_their_names_modes_times_and_links(old, backup, tmp_path):
    (tmp_path / "workspaces" / "left-by-doctor").mkdir(parents=True)
    await put_back(mesh_in(tmp_path), backup)
    assert tree(tmp_path / "workspaces") == tree(old / "workspaces")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["format", "nats", "workspaces"]


def test_an_archive_that_is_cut_off_or_has_a_wrong_byte_is_refused_or_reads_the_same(backup, tmp_path):
    whole, expected, path = backup.read_bytes(), content_of(backup), tmp_path / "damaged.zip"
    for length in [*range(0, len(whole), 97), *range(len(whole) - 30, len(whole))]:
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="cut off or damaged"):
            content_of(path)
    refused = 0
    for place in (places := range(0, len(whole), 13)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            assert content_of(path) == expected
        except UsageError:
            refused += 1
    assert refused > len(places) / 2


def item(path, kind="file", **more):
    return lambda manifest: manifest["items"].append({"path": path, "kind": kind} | more)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda manifest: manifest.update(format=2, streams=None), "later release"),
        (lambda manifest: manifest.update(records=99), "later release"),
        (item("../outside"), "no place"),
        (item("/outside"), "no place"),
        (item("workspaces/..", "folder"), "no place"),
        (item("workspaces/counter/../../../outside"), "no place"),
        (item("workspaces/counter/elsewhere/outside"), "no place"),
        (item("nats", "folder"), "no place"),
        (item("connectors", "link", target=".."), "can't be"),
        (item("workspaces/counter/nowhere"), "twice"),
        (item("workspaces/device", "device"), "can't be"),
        (item("workspaces/absent"), "no item named"),
        (lambda m: m["streams"].update(orders={"config": {"subjects": ["orders.>"]}}), "no stream of its"),
        (lambda m: m["streams"]["agentmesh_default_roster"].update(parts=["stray"]), "is not in"),
        (lambda m: m["streams"]["agentmesh_default_roster"].update(parts=["words"]), "begins no message"),
    ],
)
async def test_a_wrong_archive_is_refused_before_anything_is_written(backup, tmp_path, edit, cause):
    path = edited(
        backup, tmp_path / "edited.zip", edit, {"stray": b"1 orders.new 0\n\n", "words": b"a b c\n"}
    )
    with pytest.raises(UsageError, match=cause):
        await put_back(mesh_in(tmp_path / "state"), path)
    assert list(tmp_path.iterdir()) == [path]


async def test_a_state_that_is_not_empty_and_another_name_are_refused(old, backup, tmp_path):
    with pytest.raises(UsageError, match=r"Set \[mesh\] name"):
        await put_back(mesh_in(tmp_path, name="other"), backup)
    with pytest.raises(UsageError, match="not empty: it holds"):
        await put_back(mesh_in(old), backup)
    async with mesh_in(tmp_path) as mesh:
        for _ in range(2):
            await mesh.ask("counter", "count")
        with pytest.raises(UsageError, match="not empty: a mesh"):
            await put_back(mesh_in(tmp_path), backup)
    with pytest.raises(UsageError, match="not empty: the stream"):
        await put_back(mesh_in(tmp_path), backup)
    async with mesh_in(tmp_path) as mesh:
        assert (await mesh.ask("counter", "count")).text == "3"


async def test_a_disk_with_too_little_room_is_refused_before_anything_is_written(
    backup, tmp_path, monkeypatch
):
    real = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: real(path)._replace(free=2**20))
    with pytest.raises(UsageError, match="that disk has 1,048,576 free"):
        await put_back(mesh_in(tmp_path / "new" / "state"), backup)
    assert not any(tmp_path.iterdir())


async def test_another_users_stopped_mesh_is_left_alone(old, tmp_path, monkeypatch):
    before = tree(old)
    monkeypatch.setattr(os, "geteuid", lambda: old.stat().st_uid + 1)
    with pytest.raises(UsageError, match="without sudo"):
        await save(mesh_in(old), tmp_path / "backup.zip")
    assert tree(old) == before


def test_a_pipe_is_not_called_damaged():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w"), pytest.raises(UsageError, match="is a pipe"):
        content_of(Path(f"/dev/fd/{reading}"))


@pytest.mark.parametrize("embedded", [True, False])
async def test_a_restore_that_fails_midway_starts_no_mesh_and_can_be_tried_again(
    old, backup, tmp_path, monkeypatch, embedded
):
    async def break_off(self):
        if not embedded:
            with pytest.raises(UsageError, match="Another restore"):
                await put_back(mesh_in(tmp_path / "second", **settings), backup)
        raise BusError("NATS went away.")

    with Server(tmp_path / "server") as server:
        state, settings = tmp_path / "state", {} if embedded else {"nats": server.url}
        with monkeypatch.context() as patch:
            patch.setattr(Refill, "_post_the_rest", break_off)
            # As after kill -9.
            patch.setattr(folder, "discard", lambda state_dir: None)
            with pytest.raises(BusError, match="did not finish: NATS went away"):
                await put_back(mesh_in(state, **settings), backup)
        with pytest.raises(ConfigError, match="restore of this mesh has not finished"):
            async with mesh_in(state, **settings):
                pass

        await put_back(mesh_in(state, **settings), backup)

        async with mesh_in(state, **settings) as mesh:
            assert (await mesh.ask("counter", "two")).text == "2"
    assert tree(state / "workspaces") == tree(old / "workspaces")


async def test_a_server_that_takes_only_smaller_records_is_refused_before_it_gets_a_stream(tmp_path):
    async with mesh_in(tmp_path / "old") as mesh:
        await mesh.ask("counter", "x" * 100_000)
        await save(mesh, tmp_path / "backup.zip")
    with Server(tmp_path / "server", max_payload=65536) as server:
        with pytest.raises(BusError, match="max_payload = 65536"):
            await put_back(mesh_in(tmp_path / "new", nats=server.url), tmp_path / "backup.zip")
        with pytest.raises(NotRunning):
            async with connect(nats=server.url):
                pass


async def test_a_backup_overwrites_only_when_told_to(old, tmp_path, monkeypatch):
    mesh, path = mesh_in(old), tmp_path / "backup.zip"
    for wrong, cause in [
        (tmp_path, "is not a file"),
        (tmp_path / "no" / "backup.zip", "no folder"),
        (old / "workspaces" / "backup.zip", "its own backup"),
        (old / "nats" / "address.json", "its own backup"),
    ]:
        with pytest.raises(UsageError, match=cause):
            await save(mesh, wrong, replace=True)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "save", lambda *_: path.write_text("came meanwhile"))
        for _ in ("during the backup", "before it"):
            with pytest.raises(UsageError, match="exists already"):
                await save(mesh, path)
    assert tree(tmp_path).keys() == {"backup.zip"} and path.read_text() == "came meanwhile"

    await save(mesh, path, replace=True)

    assert content_of(path)[0].mesh == "default" and path.stat().st_mode & 0o777 == 0o600


async def test_a_backup_that_fails_or_is_cancelled_leaves_the_last_one_alone(old, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def cancelled(state_dir, writer, checkpoint):
        anyio.from_thread.run_sync(scope.cancel)
        checkpoint()

    path = tmp_path / "backup.zip"
    path.write_text("the last one")
    monkeypatch.setattr(folder, "save", full)
    with pytest.raises(BusError, match=r"was not written: .*No space left"):
        await save(mesh_in(old), path, replace=True)
    monkeypatch.setattr(folder, "save", cancelled)
    with anyio.CancelScope() as scope:
        await save(mesh_in(old), path, replace=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "the last one"


async def test_a_folder_with_no_mesh_or_a_damaged_one_is_not_backed_up(old, tmp_path):
    with pytest.raises(NotRunning, match="nothing to back up"):
        await save(mesh_in(tmp_path / "state"), tmp_path / "backup.zip")
    assert not any(tmp_path.iterdir())
    shutil.copytree(old, tmp_path / "state", symlinks=True)
    [block] = tmp_path.glob("state/nats/jetstream/*/streams/*_chains/msgs/*.blk")
    block.write_bytes(block.read_bytes().replace(b"counter", b"c0unter"))
    with pytest.raises(BusError, match="chains is damaged"):
        await save(mesh_in(tmp_path / "state"), tmp_path / "backup.zip")
