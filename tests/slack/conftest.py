import logging
from contextlib import asynccontextmanager

import pytest

import agentmesh
from agentmesh.testing.channel_contract import Scene
from tests.slack.driver import Driver, connector_for, pings
from tests.slack.fake import STRANGER, FakeSlack
from tests.telegram.clock import FastClock
from tests.waiting import until


@pytest.fixture
async def slack(caplog):
    """Whatever a test does, no call may be malformed, no post may ping, and no key may be logged."""
    for name in ("httpx", "agentmesh"):
        caplog.set_level(logging.DEBUG, name)
    async with FakeSlack().serving() as fake:
        yield fake
    log = "".join(caplog.handler.format(record) for record in caplog.get_records("call"))
    assert (fake.faults, [*filter(pings, fake.shown)], [key for key in fake.keys if key in log]) == (
        [],
        [],
        [],
    )


@pytest.fixture
def driver(slack):
    return Driver(slack)


@pytest.fixture
def clock():
    return FastClock()


@pytest.fixture
def scene(driver):
    return Scene(driver, 30)


@pytest.fixture
def running(slack, scene, clock, nats_url, mesh_name):
    """Starts the scene's mesh, as often as a test likes."""

    @asynccontextmanager
    async def running(**keys):
        mesh, before = agentmesh.Mesh(nats=nats_url, name=mesh_name, shutdown_grace=0), slack.connections
        for name in ("alpha", "beta"):
            mesh.agent(name, may_post=[f"app:{STRANGER}"])(scene.take_turn)
        mesh.add("app", connector_for(slack, clock, **keys), agent="alpha")
        async with mesh:
            await until(lambda: slack.connections > before)
            yield mesh

    return running
