import pytest

from agentmesh.testing.agent_contract import AgentContract
from tests.openclaw.harness import REAL, claw

pytestmark = REAL


class TestOpenClaw(AgentContract):
    # The gateway takes long over a prompt of 200 KB when it shares the machine.
    patience = 280

    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, gateway):
        return lambda: claw(gateway)
