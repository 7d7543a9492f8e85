"""A link without the plugin: the MCP server, and the block for acpx."""

import pytest

from tests.cli.rig import Rig
from tests.hosts.linked_openclaw import obey, order, rpc, say
from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway
from tests.servers import free_port

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]


def test_a_gateway_starts_with_the_acpx_block_and_calls_the_mcp_server(tmp_path):
    with ScriptedModel(obey) as model:
        # Or the gateway would fetch acpx.
        gateway = Gateway(tmp_path / "openclaw", model.url, env={"npm_config_offline": "true"})
        tables = [
            f'[http]\nlisten = "127.0.0.1:{free_port()}"\n',
            f'[agents.claw]\ntype = "openclaw"\nurl = "{gateway.url}"\ntoken = "{gateway.token}"\n',
            '[agents.witness]\ntype = "python"\nhandler = "tests.hosts.linked_openclaw:witness"\n',
        ]
        rig = Rig(tmp_path / "mesh", "".join(tables))
        rig.run("link", "claw", "--apply", "--acpx", "--host-config", gateway.config_path)
        with gateway, rig.up():
            assert "<hello in " in say(
                gateway, "ann", order("agentmesh__ask_agent", agent="witness", text="hello")
            )
            assert "agentmesh" in [skill["name"] for skill in rpc(gateway, "skills.status")["skills"]]
            assert rpc(gateway, "config.get")["config"]["acp"]["backend"] == "acpx"
