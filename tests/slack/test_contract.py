import pytest

from agentmesh.testing import ChatContract
from tests.slack.driver import connector_for

pytestmark = pytest.mark.slow


class TestSlack(ChatContract):
    patience = 30

    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}

    @pytest.fixture
    def connector(self, slack, clock):
        return connector_for(slack, clock)
