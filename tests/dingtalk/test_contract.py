import pytest

from agentmesh.testing import ChatContract

pytestmark = pytest.mark.slow


class TestDingTalk(ChatContract):
    # A reply reaches the robot only with a mention: see test_receiving.py.
    lacks = ("replies", "other bots", "catching up")

    @pytest.fixture
    def mesh_options(self, mesh_options):
        return mesh_options
