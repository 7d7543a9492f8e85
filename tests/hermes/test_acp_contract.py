import pytest

from agentmesh.testing import AgentContract
from agentmesh_hermes import HermesAcp
from tests.real.hermes import hermes_keys, make_home
from tests.real.model import ScriptedModel
from tests.real.steering import steer

pytestmark = pytest.mark.real


class TestHermesAcp(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls, tmp_path_factory):
        with ScriptedModel(steer) as model:
            keys = hermes_keys(make_home(tmp_path_factory.mktemp("home"), model.url))
            yield lambda: HermesAcp(**keys)
