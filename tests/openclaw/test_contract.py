import pytest

from agentmesh.testing.agent_contract import AgentContract
from tests.openclaw.harness import REAL, claw

pytestmark = REAL


class TestOpenClaw(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, gateway):
        return lambda: claw(gateway)
