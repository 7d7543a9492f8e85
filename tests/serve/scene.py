"""A small mesh with its listener, and the ways to call it."""

import sys
from contextlib import asynccontextmanager

import anyio
import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agentmesh import AgentError, Mesh, Reply
from agentmesh.testing import TestChannel

PATIENCE = 60
AGENTMESH = [sys.executable, "-m", "agentmesh"]


class Scene:
    """The token is ``host``'s. That agent's turns run ``scene.host``, and ``worker``'s ``scene.work``."""

    def __init__(self, mesh=None, *, http=None, **settings):
        self.mesh = mesh = mesh or Mesh(http={"listen": "127.0.0.1:0", **(http or {})}, **settings)
        self.chat = TestChannel(groups=["family"])
        self.turns = []
        self.hanging, self.cancelled = anyio.Event(), anyio.Event()
        self.host = self.work = self._obey
        mesh.add("chat", self.chat)

        @mesh.agent("host", may_post=["chat:family"], triggers=["host:"])
        async def host(turn):
            return await self.host(turn)

        @mesh.agent("worker", description="Does the work", triggers=["worker:"])
        async def worker(turn):
            self.turns.append(turn)
            return await self.work(turn)

    @classmethod
    def with_file(cls, folder):
        """One that other processes find by ``scene.file``."""
        file = folder / "mesh.toml"
        file.write_text('[mesh]\nshutdown_grace = 0\n[http]\nlisten = "127.0.0.1:0"\n')
        scene = cls(Mesh.from_toml(file))
        scene.file = file
        return scene

    async def __aenter__(self):
        await self.mesh.__aenter__()
        self.node = self.mesh._node
        self.url = self.node.url
        self.token = self.node.services.tokens.issue("host")
        return self

    async def __aexit__(self, *error):
        await self.mesh.__aexit__(*error)

    async def _obey(self, turn):
        if turn.text == "fail":
            raise AgentError("out of quota")
        if turn.text == "hang":
            self.hanging.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.cancelled.set()
        return Reply(f"done: {turn.text}", turn.attachments)

    async def request(self, method, path, *, token=None, headers=None, **options):
        headers = (headers or {}) | (bearer(token) if token else {})
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE) as client:
            return await client.request(method, self.url + path, headers=headers, **options)

    @asynccontextmanager
    async def mcp(self, token=None, *, mode="legacy"):
        headers = bearer(token or self.token)
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=PATIENCE) as http,
            Client(streamable_http_client(f"{self.url}/mcp", http_client=http), mode=mode) as client,
        ):
            yield client

    async def abandon(self, call):
        """Cancels a call once the worker hangs in it, and waits for the worker to be cancelled in turn."""
        with anyio.fail_after(PATIENCE):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(call)
                await self.hanging.wait()
                tasks.cancel_scope.cancel()
            await self.cancelled.wait()


def acting_token(node):
    return node.services.tokens.for_acting(node.dashboard_token)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def use(client, tool, **arguments):
    """The text of a tool's result, which must be plain and no error."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error and result.structured_content is None, result
    [block] = result.content
    return block.text
