import logging

import pytest

from tests.discord.driver import Driver
from tests.discord.fake import FakeDiscord
from tests.discord.scene import Scene
from tests.telegram.clock import FastClock


@pytest.fixture
async def discord(caplog):
    """The stand-in. Each test also shows that no call was malformed, nothing pinged and no key got out."""
    caplog.set_level(logging.INFO, "httpx")
    caplog.set_level(logging.DEBUG, "agentmesh")
    async with FakeDiscord().serving() as server:
        yield server
    assert server.faults == []
    assert [each for each in server.shown if each["mention_everyone"]] == []
    logged = "\n".join(map(caplog.handler.format, caplog.get_records("call")))
    assert [key for key in server.keys if key in logged] == []


@pytest.fixture
def driver(discord):
    return Driver(discord)


@pytest.fixture
def clock():
    return FastClock()


@pytest.fixture
def scene(discord, driver, clock, nats_url, mesh_name):
    return Scene(discord, driver, clock, nats=nats_url, name=mesh_name, shutdown_grace=0)
