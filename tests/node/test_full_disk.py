"""The disk under the embedded server fills, and space returns."""

import errno
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from agentmesh import Mesh, connect
from agentmesh.bus.embedded import upkeep
from agentmesh.bus.embedded.server import running_server
from agentmesh.bus.nats.disk import Disk
from agentmesh.bus.nats.wire import NoAnswer
from agentmesh.errors import Refused
from agentmesh.settings import NatsSettings
from agentmesh.testing import TestChannel
from tests.cli.meshes import agent
from tests.cli.rig import Rig
from tests.scripted import Gate, echo, script
from tests.waiting import until, until_blocking

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

LONG = "x" * 20_000  # Too long for what is left of a block that the server has begun.


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 32 MB, mounted in a namespace that ends with its process, and reached through that."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's mount namespaces")
    (place := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=32m none "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["env", "unshare", "--mount", "sh", "-c", mount, place], **pipes) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip(f"can't mount a file system here: {holder.stderr.read().decode().strip()}")
        yield Path(f"/proc/{holder.pid}/root{place}")


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as raised:
        while True:
            filler.write(bytes(2**16))
    assert raised.value.errno == errno.ENOSPC


def fill_for_good(disk):
    """As a program does that goes on writing, and so takes the mesh's reserve too."""
    (disk / "state" / "nats" / "reserve").unlink()
    fill(disk)


async def refusal(client):
    with pytest.raises(Refused) as raised:
        await client.send("alpha", "more")
    assert raised.value.reason == "storage_full"
    return str(raised.value)


async def test_new_work_is_refused_and_accepted_work_ends(either_version, small_disk, caplog):
    mesh, chat = Mesh(name="m", state_dir=(state := small_disk / "state")), TestChannel()
    script(mesh, "alpha", gate := Gate(LONG))
    mesh.add("chat", chat, agent="alpha")
    named = f"The disk that holds {state} is full"
    async with mesh:
        chains = [await mesh.send("alpha", "hi") for _ in range(4)]
        await gate.reached()
        fill(small_disk)
        gate.open()
        assert named in await refusal(mesh)
        assert [(await mesh.result(chain)).text for chain in chains] == [LONG] * 4

        await chat.say("hello")
        (notice,) = await chat.wait_for()
        assert notice.reason == "storage_full" and named in notice.text
        local = running_server(state, NatsSettings())
        async with connect(nats={"url": local.url, "token": local.token}, name="m") as from_afar:
            assert named in await refusal(from_afar)
            assert named in (await from_afar.status()).nodes[0].problem
        await until(lambda: named in caplog.text)

        (small_disk / "filler").unlink()
        assert (await mesh.ask("alpha", "hi")).text == LONG
        await until(lambda: "has room again" in caplog.text and (state / "nats" / "reserve").exists())


async def test_the_mesh_outlasts_a_disk_with_no_byte_left(either_version, small_disk, caplog):
    mesh, chat = Mesh(state_dir=(state := small_disk / "state")), TestChannel()
    turns = script(mesh, "alpha", gate := Gate(LONG))
    mesh.add("chat", chat, agent="alpha")
    async with mesh:
        chains = [await mesh.send("alpha", "hi") for _ in range(4)]
        await chat.say("hello")
        await gate.reached(2)
        fill_for_good(small_disk)
        gate.open()
        await until(lambda: "could not write to the disk" in caplog.text)
        fill(small_disk)
        assert f"The disk that holds {state} is full" in await refusal(mesh)
        await until(lambda: "A turn waits for NATS" in caplog.text)

        (small_disk / "filler").unlink()
        assert [(await mesh.result(chain)).text for chain in chains] == [LONG] * 4
        assert (await chat.wait_for(timeout=60))[0].text == LONG
        assert (await mesh.ask("alpha", "hi")).text == LONG
    assert [turn.attempt for turn in turns] == [1] * 6


async def test_a_write_that_fails_between_two_looks_is_recovered_from(
    either_version, small_disk, monkeypatch
):
    monkeypatch.setattr(Disk, "problem", lambda *_: "")
    monkeypatch.setattr(upkeep, "_PROBE_EVERY", 0.5)
    monkeypatch.setattr(upkeep, "_PATIENCE", 2)
    script(mesh := Mesh(state_dir=small_disk / "state"), "alpha", gate := Gate(LONG))
    mesh.on_event(lambda event: ended.append(event) if event.type == "turn_ended" else None)
    ended = []
    async with mesh:
        chain = await mesh.send("alpha", "hi")
        await gate.reached()
        fill(small_disk)
        gate.open()
        await until(lambda: ended)
        with suppress(NoAnswer):  # Comes behind the turn's outcome, so that write has been tried.
            await mesh._services.bus.wire.request("$JS.API.INFO", timeout=1)
        (small_disk / "filler").unlink()
        assert (await mesh.result(chain, timeout=90)).text == LONG


async def test_a_server_that_started_short_of_room_uses_what_is_freed(either_version, small_disk):
    (small_disk / "filler").write_bytes(bytes(29 * 2**20))
    script(mesh := Mesh(state_dir=small_disk / "state"), "alpha", echo)
    async with mesh:
        (small_disk / "filler").unlink()
        for _ in range(12):
            assert (await mesh.ask("alpha", LONG * 10, timeout=60)).text == LONG * 10


def test_the_commands_name_the_disk(small_disk, tmp_path):
    rig = Rig(tmp_path / "mesh", f'[mesh]\nstate_dir = "{small_disk}/state"\n' + agent("echo"))
    named = "state is full"

    def said(*arguments, expect):
        done = rig.run(*arguments, expect=expect)
        return " ".join((done.stdout + done.stderr).split())

    with rig.up() as up:
        fill(small_disk)
        up.wait_for(named)
        until_blocking(lambda: not (small_disk / "state" / "nats" / "reserve").exists())
        assert named in said("status", expect=0)
        assert said("doctor", expect=4).count(named) == 1
        fill(small_disk)
        assert named in said("status", expect=4)
        assert named in said("ask", "echo", "hi", expect=4)
        assert said("doctor", expect=4).count(named) == 1
    fill(small_disk)
    assert named in said("up", expect=4)
    (small_disk / "filler").unlink()
    with rig.up():
        assert rig.json("ask", "echo", "hi")["status"] == "completed"
