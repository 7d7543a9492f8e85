import logging
from types import SimpleNamespace

import pytest

from tests.matrix.relay import relaying
from tests.matrix.scene import Scene
from tests.real.synapse import running_synapse


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    with running_synapse(tmp_path_factory.mktemp("synapse")) as synapse:
        yield synapse


@pytest.fixture(scope="session")
def world(synapse):
    """Shared, since rooms are slow to make. Each test's mesh is new, and so begins at the present."""
    users = {name: synapse.user(name) for name in ("bot", "ann", "bob", "robot", "stranger")}
    direct = {name: users[name].room(users["bot"]) for name in ("ann", "bob", "stranger")}
    group = users["ann"].room(*(user for name, user in users.items() if name != "ann"))
    return SimpleNamespace(**users, direct=direct, group=group)


@pytest.fixture
async def relay(synapse, world, caplog):
    """Every test also shows that the token is in no log and no URL, and that the bot never crashed."""
    caplog.set_level(logging.INFO, "httpx")
    caplog.set_level(logging.DEBUG, "agentmesh")
    async with relaying(synapse.url) as relay:
        yield relay
    logged = "\n".join(map(caplog.handler.format, caplog.get_records("call")))
    assert "syt_" not in logged + "".join(relay.targets) and " crashed" not in logged


@pytest.fixture
def scene(world, relay, make_mesh):
    return Scene(world, relay, make_mesh)
