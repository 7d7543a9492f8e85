import pytest

from agentmesh.config.discovery import connector_types, load_connector
from agentmesh.config.tables import keys_of
from agentmesh.connector import AgentConnector
from agentmesh.settings import AgentOptions, ChannelOptions


@pytest.mark.slow
def test_no_connector_has_a_key_that_all_of_its_kind_take():
    for name in connector_types():
        cls = load_connector(name)
        common = AgentOptions if issubclass(cls, AgentConnector) else ChannelOptions
        assert not keys_of(cls).keys() & {"type", *keys_of(common)}, name
