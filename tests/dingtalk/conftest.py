import logging
from contextlib import asynccontextmanager

import pytest

import agentmesh
from agentmesh.testing.channel_contract import Scene
from tests.dingtalk.driver import Driver, connector_for
from tests.dingtalk.fake import FakeDingTalk
from tests.telegram.clock import FastClock


@pytest.fixture
async def dingtalk(caplog):
    """Whatever else a test shows, no call may be malformed and no key may be logged."""
    for name, level in (("httpx", logging.INFO), ("agentmesh", logging.DEBUG)):
        caplog.set_level(level, name)
    async with FakeDingTalk().serving() as fake:
        yield fake
    lines = [caplog.handler.format(each) for when in ("setup", "call") for each in caplog.get_records(when)]
    assert not [line for line in lines if any(key in line for key in fake.keys)]
    assert not fake.faults


@pytest.fixture
def driver(dingtalk):
    return Driver(dingtalk)


@pytest.fixture
def connector(dingtalk):
    return connector_for(dingtalk, FastClock())


@pytest.fixture
def mesh_options(nats_url, mesh_name):
    return {"nats": nats_url, "name": mesh_name, "shutdown_grace": 0}


@pytest.fixture
def running(connector, driver, mesh_options):
    """Starts a mesh like the contract's, and gives its scene."""

    @asynccontextmanager
    async def running():
        scene, mesh = Scene(driver, 60), agentmesh.Mesh(**mesh_options)
        mesh.agent("alpha")(scene.take_turn)
        mesh.agent("beta", triggers=["查一下"])(scene.take_turn)
        mesh.add("robot", connector, agent="alpha")
        async with mesh:
            yield scene

    return running
