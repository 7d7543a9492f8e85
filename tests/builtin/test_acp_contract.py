import sys
from pathlib import Path

import pytest

from agentmesh.builtin.acp import Acp
from agentmesh.testing import AgentContract


class TestAcp(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, tmp_path_factory):
        agent = Path(__file__).with_name("acp_agent.py")
        sessions = tmp_path_factory.mktemp("sessions")
        return lambda: Acp(command=[sys.executable, str(agent), str(sessions)])
