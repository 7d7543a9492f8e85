import logging

import pytest

from tests.telegram.fake import FakeTelegram
from tests.telegram.scene import Scene


@pytest.fixture
async def telegram(caplog):
    """The fake server. Every test also shows that it refused nothing, and that no token was logged."""
    caplog.set_level(logging.INFO, "httpx")
    caplog.set_level(logging.DEBUG, "agentmesh")
    async with FakeTelegram().serving() as server:
        yield server
    assert server.refusals == []
    logged = "\n".join(map(caplog.handler.format, caplog.get_records("call")))
    assert not [bot.username for bot in server.bots.values() if bot.token.partition(":")[2] in logged]


@pytest.fixture
def scene(telegram, nats_url, mesh_name):
    return Scene(telegram, nats=nats_url, name=mesh_name)
