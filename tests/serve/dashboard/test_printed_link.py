import json

import attrs
import pytest

from agentmesh.cli.dashboard import dashboard
from agentmesh.node.node import Node
from tests.serve.scene import Scene, acting_token

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_the_link_only_reads_for_an_agent_and_for_an_older_node(tmp_path, monkeypatch, capfd):
    async def linked_token():
        await dashboard(as_json=True, config=scene.file)
        printed = json.loads(capfd.readouterr().out)
        assert printed["token"] == scene.node.dashboard_token
        return printed["link"].partition("#token=")[2]

    status = Node.status
    async with Scene.with_file(tmp_path) as scene:
        assert await linked_token() == acting_token(scene.node)
        monkeypatch.setenv("AGENTMESH_TOKEN", scene.token)
        assert await linked_token() == scene.node.dashboard_token
        monkeypatch.delenv("AGENTMESH_TOKEN")
        monkeypatch.setattr(Node, "status", lambda *given: attrs.evolve(status(*given), reads=1))
        assert await linked_token() == scene.node.dashboard_token
