from functools import partial

import pytest

from agentmesh.bus.bus import open_bus
from agentmesh.settings import NatsSettings
from tests.servers import Server, recent_server


@pytest.fixture
async def bus(nats_url, mesh_name):
    async def prepare(bus):
        await bus.provision(retention=3600, replicas=1, update=())

    async with open_bus(NatsSettings(url=nats_url), mesh_name, prepare=prepare) as bus:
        yield bus


@pytest.fixture(params=["system", pytest.param("recent", marks=pytest.mark.slow)])
def on_each_server(request, make_mesh, tmp_path):
    """``make_mesh``, once for each version of the server."""
    with Server(tmp_path, program=recent_server() if request.param == "recent" else None) as server:
        yield partial(make_mesh, nats=server.url)
