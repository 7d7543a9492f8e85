from functools import partial

import pytest

from agentmesh import Attachment, NotRunning, Refused, UnknownAgent, UsageError
from agentmesh.errors import ConnectorError
from agentmesh.serve import remote
from tests.serve.scene import PATIENCE, Scene
from tests.servers import free_port

pytestmark = pytest.mark.anyio


def ask(scene, agent, text, *, token=None, timeout=PATIENCE, **options):
    return remote.ask(scene.url, token or scene.token, agent, text, timeout=timeout, **options)


async def test_an_ask_is_the_tokens_agents_and_carries_files_both_ways(scene, monkeypatch):
    for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    file = Attachment("图.png", bytes(range(256)))
    result = await ask(scene, "worker", "看 \udcff", attachments=[file])
    assert (result.status, result.text, result.attachments) == ("completed", "done: 看 \ufffd", (file,))
    assert result == await scene.mesh.result(result.chain)
    assert scene.turns[0].sender == "host"


async def test_dispatch_follows_a_trigger_but_never_to_the_caller(scene):
    dispatch = partial(remote.dispatch, scene.url, scene.token, timeout=PATIENCE)
    agent, result = await dispatch("Worker： sweep", suffix=" the floor")
    assert (agent, result.text) == ("worker", "done: sweep the floor")
    assert await dispatch("sweep") is None
    assert await dispatch("host: sweep") is None
    with pytest.raises(UsageError, match="no task"):
        await dispatch("worker: ", suffix="the floor")
    assert len(scene.turns) == 1


async def test_a_post_is_only_in_the_callers_name_and_chats(scene):
    post = partial(remote.post, scene.url, scene.token)
    chain = await post("host", "chat:family", "dinner")
    [message] = await scene.chat.wait_for()
    assert (message.chain, message.sender, message.text) == (chain, "host", "dinner")
    with pytest.raises(UsageError, match="can't post as worker"):
        await post("worker", "chat:family", "dinner")
    with pytest.raises(Refused, match="may_post") as refusal:
        await post("host", "chat:work", "dinner")
    assert refusal.value.reason == "not_allowed"


async def test_mistakes_raise_the_usual_errors(scene):
    with pytest.raises(UnknownAgent, match="Valid: host, worker"):
        await ask(scene, "wroker", "x")
    for token in ("wrong", "wröng", "two\nlines"):
        with pytest.raises(UsageError, match="AGENTMESH_TOKEN"):
            await ask(scene, "worker", "x", token=token)
    for url in ("127.0.0.1:8750", "http://[", ""):
        with pytest.raises(UsageError, match="AGENTMESH_URL"):
            await remote.ask(url, scene.token, "worker", "x", timeout=1)
    with pytest.raises(NotRunning, match="agentmesh up"):
        await remote.ask(f"http://127.0.0.1:{free_port()}", scene.token, "worker", "x", timeout=1)
    with pytest.raises(NotRunning, match="is no mesh"):
        await remote.ask(f"{scene.url}/elsewhere", scene.token, "worker", "x", timeout=1)


async def test_a_malformed_call_is_told_what_is_wrong(scene):
    cases = {
        b"\xff": "no JSON object",
        b"[]": "no JSON object",
        b"{}": "action",
        b'{"action": "shout"}': "action",
        b'{"action": "ask", "agent": "worker", "text": 5}': "text",
        b'{"action": "ask", "agent": "worker", "timeout": NaN}': "timeout",
        b'{"action": "ask", "agent": "worker", "attachments": [{"name": "a", "data": "!"}]}': "data",
    }
    for body, fault in cases.items():
        response = await scene.request("POST", "/call", token=scene.token, content=body)
        assert response.status_code == 400 and fault in response.json()["error"]["message"], body
    assert scene.turns == []


async def test_hanging_up_cancels_the_callee(scene):
    await scene.abandon(lambda: ask(scene, "worker", "hang"))


async def test_a_timeout_is_a_result(scene):
    assert (await ask(scene, "worker", "hang", timeout=0.2)).status == "timeout"


async def test_calls_outside_a_turn_come_under_max_unprompted():
    async with Scene(max_unprompted=2) as scene:
        results = [await ask(scene, "worker", "x") for _ in range(3)]
    assert [result.reason for result in results] == [None, None, "max_unprompted"]


async def test_a_call_during_a_turn_joins_its_chain_or_borrows_its_hops(scene):
    async def host(turn):
        for token in (turn.tools.token, scene.token):
            await ask(scene, "worker", "x", token=token)

    scene.host = host
    result = await scene.mesh.ask("host", "go", peer="ann")
    exact, unknown = scene.turns
    assert (exact.chain, exact.origin.peer, exact.hops_left) == (result.chain, "ann", 8)
    assert (unknown.origin.channel, unknown.origin.account, unknown.hops_left) == ("agent", "host", 8)


@pytest.mark.parametrize(
    ("scheme", "error", "words"), [("socks", NotRunning, "No mesh"), ("ftp", ConnectorError, "^http_proxy ")]
)
async def test_a_proxy_variable_is_used_or_named(monkeypatch, scheme, error, words):
    monkeypatch.setenv("http_proxy", f"{scheme}://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "localhost")
    with pytest.raises(error, match=words):
        await remote.ask("http://mesh.test", "token", "worker", "hi", timeout=PATIENCE)
