import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import contextmanager

import anyio
import attrs
import pytest

from agentmesh.bus.embedded import folder, program, watchdog
from agentmesh.bus.embedded.server import embedded_server, find_server, running_server
from agentmesh.bus.nats.connection import open_connection
from agentmesh.errors import BusError, ConfigError, NotRunning
from agentmesh.redaction import redact
from agentmesh.settings import NatsSettings
from tests.servers import free_port, freeze, make_certificates, recent_server
from tests.waiting import until

pytestmark = pytest.mark.anyio

DEFAULTS = NatsSettings()
HOLD_A_SERVER = """
import sys, pathlib, anyio
from agentmesh.bus.embedded.server import embedded_server
from agentmesh.settings import NatsSettings

async def main():
    async with embedded_server(pathlib.Path(sys.argv[1]), NatsSettings()):
        print("up", flush=True)
        await anyio.sleep_forever()

anyio.run(main)
"""


@pytest.fixture(params=["system", pytest.param("recent", marks=pytest.mark.slow)])
def either_version(request, monkeypatch):
    if request.param == "recent":
        monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(recent_server()))


@pytest.fixture
def state(tmp_path):
    return tmp_path / '状态 "$HOME" \\ folder'


@pytest.fixture
def shared(tmp_path):
    tls = make_certificates(tmp_path / "tls", names=["DNS:localhost"])
    listen = f"127.0.0.1:{free_port()}"
    return NatsSettings(listen=listen, token="our-token", tls_cert=tls.cert, tls_key=tls.key)


@contextmanager
def another_process(state):
    with subprocess.Popen([sys.executable, "-c", HOLD_A_SERVER, state], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"up\n"
            yield process
        finally:
            process.kill()


async def store(settings):
    """Stores a message, and returns how many there are."""
    async with open_connection(settings, name="test") as client:
        await client.jetstream().add_stream(name="s", subjects=["s"])
        return (await client.jetstream().publish("s", b"hello")).seq


async def refusal(state, settings=DEFAULTS, kind=ConfigError):
    with pytest.raises(kind) as raised:
        async with embedded_server(state, settings):
            pass
    return str(raised.value)


def server_pid(state):
    return int((state / "nats" / "server.pid").read_text())


def port_of(settings):
    return int(settings.url[0].rpartition(":")[2])


def listens(settings):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port_of(settings))) == 0


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


async def test_messages_port_and_token_outlive_a_restart(either_version, state):
    async with embedded_server(state, DEFAULTS) as first:
        assert await store(first) == 1
    assert not listens(first)
    async with embedded_server(state, DEFAULTS) as second:
        assert await store(second) == 2
    assert second == first


async def test_it_is_private(either_version, state):
    async with embedded_server(state, DEFAULTS) as settings:
        await store(settings)
        with pytest.raises(BusError, match="refused the credentials"):
            await store(attrs.evolve(settings, token=None))
        assert "client connections on 127.0.0.1:" in (state / "nats" / "server.log").read_text()
    assert redact(settings.token) == "***"
    assert [path for path in (state, *state.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("durable", [True, False])
async def test_a_durable_server_syncs_each_write_if_it_can(either_version, state, durable):
    async with embedded_server(state, DEFAULTS, durable=durable) as settings:
        async with open_connection(settings, name="test") as client:
            able = client.connected_server_version.minor >= 10
        assert ('"always"' in (state / "nats" / "server.conf").read_text()) == (durable and able)


@pytest.mark.parametrize("victim", [lambda pid: pid, os.getpgid], ids=["server", "keeper"])
async def test_a_killed_server_comes_back_for_its_clients(either_version, state, victim):
    back = anyio.Event()
    async with (
        embedded_server(state, DEFAULTS) as settings,
        open_connection(settings, name="test", on_reconnect=back.set) as client,
    ):
        await store(settings)
        os.kill(victim(server_pid(state)), signal.SIGKILL)
        await until(back.is_set)
        assert (await client.jetstream().publish("s", b"again")).seq == 2


async def test_a_failed_restart_is_tried_again(state, caplog):
    async with embedded_server(state, DEFAULTS) as settings:
        obstacle = state / "nats" / "server.conf"
        obstacle.unlink()
        obstacle.mkdir()  # Keeps the configuration from being written.
        os.kill(server_pid(state), signal.SIGKILL)
        await until(lambda: "Trying again" in caplog.text)
        obstacle.rmdir()
        await until(lambda: listens(settings))


async def test_the_server_ends_with_a_killed_parent(either_version, state):
    with another_process(state):
        settings = running_server(state, DEFAULTS)
        assert listens(settings)
    await until(lambda: not listens(settings))
    with pytest.raises(NotRunning):
        running_server(state, DEFAULTS)


async def test_a_start_right_after_a_kill_succeeds(either_version, state):
    with another_process(state) as process:
        before = running_server(state, DEFAULTS)
        await store(before)
        process.kill()
        async with embedded_server(state, DEFAULTS) as after:
            assert await store(after) == 2
    assert after == before


async def test_no_second_server_starts_while_an_orphan_holds_the_store(state, monkeypatch):
    monkeypatch.setattr(folder, "_SERVER_WAIT", 0.1)
    with another_process(state) as process:
        orphan = server_pid(state)
        freeze(process)
        os.kill(orphan, signal.SIGSTOP)
        os.kill(os.getpgid(orphan), signal.SIGKILL)
    try:
        assert "earlier mesh is still running" in await refusal(state)
    finally:
        os.kill(orphan, signal.SIGKILL)


async def test_a_second_mesh_on_one_folder_is_refused(state, monkeypatch):
    monkeypatch.setattr(folder, "_OWNER_WAIT", 0.1)
    async with embedded_server(state, DEFAULTS) as settings:
        text = await refusal(state)
        assert await store(settings) == 1
    assert f"Another mesh is running on {state} (process {os.getpid()})" in text
    assert "state_dir" in text


async def test_a_remembered_port_that_is_taken_is_replaced(either_version, state):
    async with embedded_server(state, DEFAULTS) as first:
        pass
    with socket.create_server(("127.0.0.1", port_of(first))):
        async with embedded_server(state, DEFAULTS) as second:
            assert await store(second) == 1
            assert running_server(state, DEFAULTS) == second


async def test_an_error_of_the_body_comes_out_as_it_is(state):
    with pytest.raises(KeyError):
        async with embedded_server(state, DEFAULTS) as settings:
            raise KeyError
    assert not listens(settings)


async def test_a_cancelled_body_can_use_the_server_to_clean_up(state):
    with anyio.CancelScope() as scope:
        async with embedded_server(state, DEFAULTS) as settings:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                assert await store(settings) == 1
            await anyio.sleep_forever()
    assert not listens(settings)


async def test_clients_find_only_a_running_server(state):
    with pytest.raises(NotRunning, match="agentmesh up"):
        running_server(state, DEFAULTS)
    assert not state.exists()
    async with embedded_server(state, DEFAULTS) as settings:
        assert running_server(state, DEFAULTS) == settings
    with pytest.raises(NotRunning):
        running_server(state, DEFAULTS)


async def test_a_newer_state_folder_is_refused_and_left_alone(state):
    state.mkdir()
    (state / "format").write_text("2\n")
    assert "Upgrade agentmesh" in await refusal(state)
    with pytest.raises(ConfigError, match="Upgrade agentmesh"):
        running_server(state, DEFAULTS)
    assert [path.name for path in state.iterdir()] == ["format"]


async def test_a_state_folder_that_cannot_be_made_is_named(state):
    state.write_text("a file")
    assert f"Can't use the state folder {state}" in await refusal(state)


async def test_a_shared_server_wants_tls_and_the_token(either_version, state, shared):
    remote = NatsSettings(
        url=f"tls://{shared.listen.replace('127.0.0.1', 'localhost')}",
        token=shared.token,
        tls_ca=shared.tls_cert.with_name("ca.pem"),
    )
    async with embedded_server(state, shared) as own:
        assert await store(own) == 1
        assert await store(running_server(state, shared)) == 2
        assert await store(remote) == 3
        with pytest.raises(BusError, match="refused the credentials"):
            await store(attrs.evolve(remote, token=None))
        with pytest.raises(BusError, match="not trusted"):
            await store(NatsSettings(url=f"nats://{shared.listen}", token=shared.token))
        with pytest.raises(BusError, match="not trusted"):
            await store(attrs.evolve(own, tls_ca=shared.tls_cert.with_name("client.pem")))


async def test_a_token_taken_out_of_the_file_stops_working(state, shared):
    async with embedded_server(state, shared):
        pass
    async with embedded_server(state, DEFAULTS) as settings:
        with pytest.raises(BusError, match="refused the credentials"):
            await store(attrs.evolve(settings, token=shared.token))


@pytest.mark.parametrize("key", ["token", "tls_cert", "tls_key"])
async def test_sharing_is_refused_without(key, state, shared):
    assert f"needs {key}" in await refusal(state, attrs.evolve(shared, **{key: None}))


async def test_sharing_on_a_taken_port_is_refused(either_version, state, shared):
    with socket.create_server(("127.0.0.1", int(shared.listen.partition(":")[2]))):
        text = await refusal(state, shared)
    assert "address already in use" in text
    assert "[nats] listen" in text


def test_the_program_is_looked_for_in_order(tmp_path, monkeypatch):
    names = ["chosen", "scripts", "path", "system"]
    programs = [script(tmp_path / name / "nats-server", "") for name in names]
    monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(programs[0]))
    monkeypatch.setattr(program.sysconfig, "get_path", lambda name: str(tmp_path / name))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(program, "_SYSTEM_FOLDER", str(tmp_path / "system"))
    assert find_server() == programs[0]
    programs[0].unlink()
    with pytest.raises(ConfigError, match="not a program"):
        find_server()
    monkeypatch.delenv("AGENTMESH_NATS_SERVER")
    for expected in programs[1:]:
        assert find_server() == expected
        expected.unlink()
    with pytest.raises(ConfigError, match="apt install nats-server"):
        find_server()


@pytest.mark.parametrize("answer", ["nats-server: v2.8.4", "Python 3.11.7", ""])
async def test_an_old_or_foreign_program_is_refused(state, tmp_path, monkeypatch, answer):
    monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(script(tmp_path / "old", f"echo {answer}")))
    assert "not nats-server 2.9.0 or later" in await refusal(state)


async def test_a_server_that_fails_to_start_is_quoted(either_version, state):
    (state / "nats").mkdir(parents=True)
    (state / "nats" / "jetstream").write_text("a file where the store should be")
    assert "did not start: Can't start JetStream" in await refusal(state, kind=BusError)


def test_the_log_is_bounded(tmp_path):
    chatter = script(tmp_path / "chatter", f"yes {'x' * 999} | head -n 2500; echo the end")
    command = [sys.executable, watchdog.__file__, tmp_path / "log", chatter]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        assert process.wait() == 0
    assert (tmp_path / "log").stat().st_size <= watchdog.LOG_LIMIT
    assert (tmp_path / "log").read_text().endswith("the end\n")
