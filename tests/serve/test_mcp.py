import json
import os
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from agentmesh.hosting.tools import SPECS
from tests.serve.scene import AGENTMESH, PATIENCE, Scene, bearer, use
from tests.waiting import until

pytestmark = pytest.mark.anyio

#: The handshake that Hermes and OpenClaw use, and the protocol that has none.
both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])


@asynccontextmanager
async def open_ask(scene, text, headers=None):
    """The lines of the answer to a bare ``tools/call``."""
    call = {"name": "ask_agent", "arguments": {"agent": "worker", "text": text}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = bearer(scene.token) | (headers or {})
    async with (
        httpx.AsyncClient(trust_env=False, timeout=PATIENCE) as client,
        client.stream("POST", f"{scene.url}/mcp", json=message, headers=headers) as response,
    ):
        yield response.raise_for_status().aiter_lines()


def on_stdio(folder, **variables):
    server = StdioServerParameters(
        command=AGENTMESH[0], args=[*AGENTMESH[1:], "mcp"], env=variables, cwd=folder
    )
    return Client(stdio_client(server), mode="legacy")


@both_protocols
async def test_the_four_tools_work(scene, mode):
    results = []

    async def host(turn):
        results.append(turn.text)

    scene.host = host
    async with scene.mcp(mode=mode) as client:
        assert client.server_info.name == "agentmesh"
        tools = (await client.list_tools()).tools
        assert [(t.name, t.input_schema) for t in tools] == [(s.name, s.parameters) for s in SPECS]
        assert "- worker: Does the work" in await use(client, "list_agents")
        assert await use(client, "ask_agent", agent="worker", text="一") == "done: 一"
        assert await use(client, "post", to="chat:family", text="dinner") == "Posted."
        assert (await use(client, "send_to_agent", agent="worker", text="two")).startswith("Sent.")
    await until(lambda: results == ["done: two"])
    assert [message.text for message in await scene.chat.wait_for()] == ["dinner"]


@both_protocols
async def test_a_refusal_is_an_ordinary_result_that_says_why(scene, mode):
    async with scene.mcp(mode=mode) as client:
        assert "Valid: host, worker" in await use(client, "ask_agent", agent="nobody", text="x")
        assert "needs the argument 'text'" in await use(client, "ask_agent", agent="worker", text=5)
        assert "may_post" in await use(client, "post", to="chat:work", text="x")
        assert "Did you mean 'ask_agent'" in await use(client, "ask_agents")


async def test_the_token_says_who_calls_and_no_argument_does(scene):
    async with scene.mcp() as client:
        await use(client, "ask_agent", agent="worker", text="x", sender="worker", session="s", chain="c")
    assert (scene.turns[0].sender, scene.turns[0].origin.account) == ("host", "host")


async def test_sessions_that_call_at_once_each_join_their_own_chain(scene):
    peers, chains = ["ann", "bob", "cy"], {}

    async def host(turn):
        chains[turn.text] = turn.chain
        await until(lambda: len(chains) == len(peers))
        async with scene.mcp(turn.tools.token) as client:
            return await use(client, "ask_agent", agent="worker", text="the same words")

    scene.host = host
    for chain in [await scene.mesh.send("host", peer, peer=peer) for peer in peers]:
        assert (await scene.mesh.result(chain, timeout=PATIENCE)).text == "done: the same words"
    assert {turn.origin.peer: turn.chain for turn in scene.turns} == chains


@both_protocols
async def test_a_client_that_gives_up_cancels_the_callee(scene, mode):
    async with scene.mcp(mode=mode) as client:
        await scene.abandon(lambda: use(client, "ask_agent", agent="worker", text="hang"))
        assert await use(client, "ask_agent", agent="worker", text="x") == "done: x"


async def test_a_closed_socket_cancels_the_callee(scene):
    async def call():
        async with open_ask(scene, "hang"):
            await anyio.sleep_forever()

    await scene.abandon(call)


async def test_a_cancellation_reaches_only_the_call_of_its_own_connection(scene):
    async def connect():
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "x", "version": "1"},
        }
        message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
        response = await scene.request("POST", "/mcp", token=scene.token, json=message)
        return {"mcp-session-id": response.headers["mcp-session-id"]}

    async def work(turn):
        if turn.text == "hang":
            return await obey(turn)
        await scene.cancelled.wait()
        return "undisturbed"

    obey, scene.work = scene.work, work
    first, second = await connect(), await connect()
    async with open_ask(scene, "hang", first), open_ask(scene, "wait", second) as lines:
        await until(lambda: len(scene.turns) == 2)
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        await scene.request("POST", "/mcp", token=scene.token, headers=first, json=cancel)
        [data] = [line async for line in lines if line.startswith("data:")]
    assert json.loads(data[5:])["result"]["content"][0]["text"] == "undisturbed"


async def test_a_long_ask_is_kept_alive_by_pings(scene, monkeypatch):
    monkeypatch.setattr("sse_starlette.EventSourceResponse.DEFAULT_PING_INTERVAL", 0.05)
    async with open_ask(scene, "hang") as lines:
        assert (await anext(lines)).startswith(": ping")
        await lines.aclose()


async def test_on_stdio_the_address_and_the_token_are_enough(scene, tmp_path):
    async with on_stdio(tmp_path, AGENTMESH_URL=scene.url, AGENTMESH_TOKEN=scene.token) as client:
        assert await use(client, "ask_agent", agent="worker", text="x") == "done: x"
        await scene.abandon(lambda: use(client, "ask_agent", agent="worker", text="hang"))


@pytest.mark.slow
async def test_on_stdio_a_mesh_that_is_down_is_a_result_and_works_again_later(tmp_path):
    async with Scene.with_file(tmp_path) as scene:
        token = scene.token
    async with on_stdio(tmp_path, AGENTMESH_TOKEN=token) as client:
        assert len((await client.list_tools()).tools) == len(SPECS)
        for _ in range(2):
            assert "No mesh is running" in await use(client, "list_agents")
            async with Scene.with_file(tmp_path):
                assert await use(client, "ask_agent", agent="worker", text="x") == "done: x"


@pytest.mark.slow
async def test_on_stdio_a_missing_token_is_a_usage_error(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "AGENTMESH_TOKEN"}
    done = await anyio.run_process(
        [*AGENTMESH, "mcp"], input=b"\n", cwd=tmp_path, env=environment, check=False
    )
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"agentmesh link" in done.stderr
