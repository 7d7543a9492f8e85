import logging
import socket
import sys
from functools import partial

import anyio
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agentmesh import BusError, ConfigError, Mesh, UsageError
from agentmesh.serve import listener, remote
from tests.cli.meshes import HTTP, agent
from tests.serve.scene import PATIENCE, Scene, use
from tests.servers import Server, free_port
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def metrics(scene):
    response = await scene.request("GET", "/metrics", token=scene.node.dashboard_token)
    families = text_string_to_metric_families(response.raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("has_a_host", [False, True])
async def test_a_wrong_token_is_told_of_link_only_if_an_agent_can_be_linked(tmp_path, has_a_host):
    claw = f'[agents.claw]\ntype = "openclaw"\nurl = "ws://127.0.0.1:{free_port()}"\n'
    (tmp_path / "mesh.toml").write_text(HTTP + agent("echo") + claw * has_a_host)
    async with Mesh.from_toml(tmp_path / "mesh.toml") as mesh:
        with pytest.raises(UsageError, match="A program that the mesh starts") as refusal:
            await remote.ask(mesh._node.url, "wrong", "echo", "hi", timeout=None)
    assert ("agentmesh link" in str(refusal.value)) == has_a_host


async def test_each_path_takes_only_its_own_kind_of_token(scene, caplog):
    caplog.set_level(logging.DEBUG)
    operator, tokens = scene.node.dashboard_token, scene.node.services.tokens
    for path in ("/mcp", "/call"):
        for token in (
            None,
            "wrong",
            scene.token[:-1],
            operator,
            tokens.issue("removed"),
            tokens.issue("HOST"),
        ):
            response = await scene.request("POST", path, token=token, json={})
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    for token in (None, "wrong", scene.token):
        assert (await scene.request("GET", "/metrics", token=token)).status_code == 401
    odd = {"Authorization": "Bearer ü".encode()}
    assert (await scene.request("GET", "/metrics", headers=odd)).status_code == 401
    assert (await scene.request("GET", f"/metrics?token={operator}")).status_code == 401
    async with scene.mcp() as client:
        await use(client, "list_agents")
    ours = "".join(record.getMessage() for record in caplog.records if not record.name.startswith("httpx"))
    assert scene.token not in ours and operator not in ours


async def test_a_foreign_host_or_origin_is_refused():
    async with Scene(http={"hosts": ["Mesh.example", "https://ui.example:8443"]}) as scene:
        cases = [
            ({}, 200),
            ({"Host": "localhost:9000"}, 200),
            ({"Host": "[::1]:9000"}, 200),
            ({"Host": "mesh.example"}, 200),
            ({"Origin": scene.url}, 200),
            ({"Origin": "https://ui.example:8443"}, 200),
            ({"Host": "other.example"}, 403),
            ({"Host": "localhost.other.example"}, 403),
            ({"Host": "[broken"}, 403),
            ({"Host": "other.example", "Origin": "http://other.example"}, 403),
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]
        for headers, status in cases:
            assert (await scene.request("GET", "/healthz", headers=headers)).status_code == status, headers
        refusal = await scene.request("POST", "/mcp", token=scene.token, headers={"Origin": "null"}, json={})
        assert refusal.status_code == 403 and "[http] hosts" in refusal.text


async def test_a_body_is_bounded_whether_or_not_it_declares_its_length(scene, monkeypatch):
    monkeypatch.setattr("agentmesh.serve.frames.MAX_CALL_BYTES", 1000)
    monkeypatch.setattr("agentmesh.serve.mcp.streamable.MAX_BODY_BYTES", 1000)

    async def pieces():
        yield b" " * 600
        yield b" " * 600

    for path in ("/call", "/mcp"):
        for content in (b" " * 1001, pieces()):
            assert (await scene.request("POST", path, token=scene.token, content=content)).status_code == 413


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")
async def test_an_ipv6_listener_gives_a_usable_url():
    async with Scene(http={"listen": "[::1]:0"}) as scene:
        assert scene.url.startswith("http://[::1]:")
        assert (await remote.ask(scene.url, scene.token, "worker", "x", timeout=PATIENCE)).text == "done: x"


@pytest.mark.parametrize(("bound", "url"), [("0.0.0.0", "http://127.0.0.1:80"), ("::", "http://[::1]:80")])
def test_a_listener_on_all_addresses_gives_a_loopback_url(bound, url):
    class Bound:
        def getsockname(self):
            return bound, 80

    assert listener.url_of(Bound()) == url


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ConfigError, match=rf"http\.listen: can't listen on {address} .*in use"):
            listener.bind(address)
        monkeypatch.setattr(listener, "DEFAULT_LISTEN", address)
        with listener.bind(None) as other:
            assert other.getsockname() != taken.getsockname()


async def test_metrics_count_turns_chains_drops_and_the_backlog(scene):
    await scene.mesh.ask("worker", "one")
    await scene.mesh.ask("worker", "fail")
    await scene.chat.say("for nobody", group="family")
    await scene.mesh.send("worker", "hang")
    await scene.mesh.send("worker", "behind it")
    await scene.hanging.wait()
    expected = {
        ("agentmesh_turns_total", "worker", "answered"): 1,
        ("agentmesh_turns_total", "worker", "failed"): 1,
        ("agentmesh_turn_seconds_count", "worker"): 2,
        ("agentmesh_chains_total", "completed"): 1,
        ("agentmesh_chains_total", "failed"): 1,
        ("agentmesh_drops_total", "not_addressed"): 1,
        ("agentmesh_turns_running", "worker"): 1,
        ("agentmesh_backlog", "worker", "agent"): 2,
        ("agentmesh_backlog", "host", "agent"): 0,
        ("agentmesh_connector_up", "chat", "channel"): 1,
    }
    found = await metrics(scene)
    assert {key: found.get(key) for key in expected} == expected


async def test_without_nats_the_node_is_alive_but_not_ready(tmp_path):
    async def is_ready(wanted):
        return (await scene.request("GET", "/readyz")).status_code == (200 if wanted else 503)

    with Server(tmp_path) as server:
        async with Scene(nats=server.settings(), shutdown_grace=0) as scene:
            assert await is_ready(True)
            server.kill()
            await until(partial(is_ready, False))
            assert (await scene.request("GET", "/healthz")).status_code == 200
            assert not any(name == "agentmesh_backlog" for name, *_ in await metrics(scene))
            await anyio.to_thread.run_sync(server.start)
            await until(partial(is_ready, True))
            await scene.node.drain(0)
            assert await is_ready(False)


async def test_open_calls_do_not_hold_up_shutdown(caplog):
    ended = []

    async def by_shell():
        with pytest.raises(BusError, match="went away"):
            await remote.ask(scene.url, scene.token, "worker", "hang", timeout=None)
        ended.append("shell")

    async def by_tool():
        call = {"name": "ask_agent", "arguments": {"agent": "worker", "text": "hang"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        with pytest.raises(httpx.TransportError):
            await scene.request("POST", "/mcp", token=scene.token, json=message)
        ended.append("tool")

    scene = Scene()

    async def serve():
        async with scene:
            await until(lambda: len(scene.turns) == 2)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        await until(lambda: hasattr(scene, "token"))
        tasks.start_soon(by_shell)
        tasks.start_soon(by_tool)
    assert sorted(ended) == ["shell", "tool"]
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_the_mcp_sdk_is_not_imported_until_it_is_needed():
    program = """
import sys, anyio, agentmesh, agentmesh.serve.remote
assert not {"httpx", "starlette", "nats"} & set(sys.modules)
async def main():
    mesh = agentmesh.Mesh(http={"listen": "127.0.0.1:0"})
    mesh.agent("poet")(lambda turn: "verse")
    async with mesh:
        await mesh.ask("poet", "spring")
anyio.run(main)
assert "uvicorn" in sys.modules and not {"mcp", "acp", "pydantic"} & set(sys.modules)
"""
    done = await anyio.run_process([sys.executable, "-c", program], check=False)
    assert done.returncode == 0, done.stderr.decode()
