"""What the tests of ACP connectors share."""

import logging
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

from agentmesh import Mesh
from agentmesh.settings import AgentOptions

PATIENCE = 120


class Talk:
    """Speaks to the one agent of a mesh."""

    def __init__(self, mesh):
        self.mesh = mesh

    async def ask(self, text, peer="ann", **options):
        return await self.mesh.ask("subject", text, peer=peer, timeout=PATIENCE, **options)

    async def send(self, text, peer="ann"):
        return await self.mesh.send("subject", text, peer=peer)

    async def result(self, chain):
        return await self.mesh.result(chain, timeout=PATIENCE)

    async def answer(self, text, peer="ann", **options):
        result = await self.ask(text, peer, **options)
        assert result.status == "completed", result
        return result.text

    async def failure(self, text, peer="ann", reason="agent_error"):
        """The notice of a turn that must fail."""
        result = await self.ask(text, peer)
        assert (result.status, result.reason, result.text) == ("failed", reason, ""), result
        [notice] = result.notices
        return notice.text


@asynccontextmanager
async def talking_to(connector, *, others=None, mesh_options=None, **options):
    mesh = Mesh(**(mesh_options or {}))
    mesh.add("subject", connector, **options)
    for name, handler in (others or {}).items():
        mesh.agent(name)(handler)
    async with mesh:
        yield Talk(mesh)


async def findings_of(connector, folder, **options):
    context = SimpleNamespace(
        name="subject",
        log=logging.getLogger(__name__),
        base_dir=folder,
        workspace=folder,
        options=AgentOptions(**options),
        environment=lambda turn=None: dict(os.environ),
    )
    return await connector.check(context)
