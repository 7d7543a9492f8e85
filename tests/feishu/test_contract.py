import pytest

from agentmesh.testing import ChatContract

pytestmark = pytest.mark.slow


class TestFeishu(ChatContract):
    patience = 30

    @pytest.fixture
    def connector(self, driver):
        return driver.connector()

    @pytest.fixture
    def mesh_options(self, nats_url, mesh_name):
        return {"nats": nats_url, "name": mesh_name}
