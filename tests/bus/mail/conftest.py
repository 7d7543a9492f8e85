from functools import partial

import pytest

from agentmesh.bus.bus import open_bus
from agentmesh.bus.mail.bells import Bells
from agentmesh.bus.provisioning import Needs
from agentmesh.settings import NatsSettings
from tests.servers import Server, recent_server


@pytest.fixture
async def bus(nats_url, mesh_name):
    async def prepare(bus):
        await bus.provision(Needs(retention=3600, replicas=1))

    async with open_bus(NatsSettings(url=nats_url), mesh_name, prepare=prepare) as bus:
        yield bus


@pytest.fixture(params=["system", pytest.param("recent", marks=pytest.mark.slow)])
def server(request, tmp_path):
    with Server(tmp_path, program=recent_server() if request.param == "recent" else None) as server:
        yield server


@pytest.fixture
def on_each_server(server, make_mesh):
    """``make_mesh``, once for each version of the server."""
    return partial(make_mesh, nats=server.url)


@pytest.fixture
def no_timed_tries(monkeypatch):
    """Only ``wake`` brings a parked bell back."""
    hand_back = Bells.hand_back
    monkeypatch.setattr(Bells, "hand_back", lambda self, bell, delay=0: hand_back(self, bell, delay and 3600))
