import os
import socket

import attrs
import pytest

from agentmesh.bus.nats.connection import open_connection
from agentmesh.errors import BusError, ConfigError
from agentmesh.settings import NatsSettings
from agentmesh.testing.nats import nats_server

pytestmark = pytest.mark.anyio


async def test_the_shared_server_stores_messages_for_those_with_its_token(nats_url, mesh_name):
    settings = NatsSettings(url=nats_url)
    async with open_connection(settings, name="test") as client:
        await client.jetstream().add_stream(name=mesh_name)
        assert (await client.jetstream().publish(mesh_name, b"hello")).seq == 1
    with pytest.raises(BusError, match="refused the credentials"):
        async with open_connection(attrs.evolve(settings, url=nats_url.partition("@")[2]), name="test"):
            pass


def test_a_forced_container_is_really_one(nats_url, monkeypatch):
    if os.environ.get("AGENTMESH_TEST_NATS") != "container":
        pytest.skip("runs under scripts/with-docker")
    import docker

    def published_ports():
        containers = docker.from_env().containers.list()
        return {place["HostPort"] for each in containers for place in each.ports.get("4222/tcp") or []}

    assert nats_url.rpartition(":")[2] in published_ports()
    monkeypatch.delenv("AGENTMESH_TEST_NATS")
    with nats_server() as unforced:
        assert unforced.rpartition(":")[2] in published_ports()


def test_without_docker_the_server_is_local_and_ends_with_its_block(tmp_path, monkeypatch):
    monkeypatch.delenv("AGENTMESH_TEST_NATS", raising=False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    with nats_server() as url:
        address = "127.0.0.1", int(url.rpartition(":")[2])
        socket.create_connection(address).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_an_unknown_kind_of_server_is_refused(monkeypatch):
    monkeypatch.setenv("AGENTMESH_TEST_NATS", "podman")
    with pytest.raises(ConfigError, match='"container" or "local"'):
        nats_server()
