"""The doors of plain NATS, ``/call`` and ``/mcp``: who may set a limit, and that none takes an answer."""

import json

import nats
import pytest

from agentmesh import Mesh
from tests.serve.scene import PATIENCE, Scene, use
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def scene(nats_url):
    async def work(turn):
        if turn.text == "ask":
            return f"got {await turn.ask_user('Which?')}"
        return f"{turn.hops_left} hops"

    async with Scene(Mesh(nats=nats_url, name="doors", http={"listen": "127.0.0.1:0"})) as scene:
        scene.work = work
        connection = await nats.connect(nats_url)

        async def request(**fields):
            answer = await connection.request(
                "agentmesh.doors.ask.worker", json.dumps(fields).encode(), PATIENCE
            )
            return json.loads(answer.data)

        scene.by_nats = request
        yield scene
        await connection.close()


async def test_a_nats_request_can_only_lower_a_limit(scene):
    plain = (await scene.by_nats(text="x"))["text"]
    assert (await scene.by_nats(text="x", max_hops=99, max_tokens=10, max_cost=0.5))["text"] == plain
    assert (await scene.by_nats(text="x", max_hops=3, max_turns=None))["transcript"][0]["hops_left"] == 3


@pytest.mark.parametrize("figure", [0, -1, "many", True, [1], float("nan")])
@pytest.mark.parametrize("key", ["max_hops", "max_turns", "max_tokens", "max_cost"])
async def test_a_bad_figure_is_refused_with_its_key(scene, key, figure):
    assert (await scene.by_nats(text="x", **{key: figure}))["error"].startswith(key)


async def test_an_agents_call_may_set_no_limit(scene):
    call = {"action": "ask", "agent": "worker", "text": "x", "max_turns": 99}
    response = await scene.request("POST", "/call", token=scene.token, json=call)
    assert response.status_code == 400 and "can't set its own" in response.text


async def test_these_doors_are_asked_nothing_and_answer_nothing(scene):
    assert (await scene.by_nats(text="ask"))["text"] == "got None"
    chain = await scene.mesh.send("worker", "ask", peer="ann", questions=True)
    questions = await until(lambda: scene.mesh.questions(chain))

    await scene.by_nats(text="red", peer="ann", timeout=0)
    call = {"action": "answer", "text": "red"}
    assert (await scene.request("POST", "/call", token=scene.token, json=call)).status_code == 400
    async with scene.mcp() as tools:
        assert (await use(tools, "ask_agent", agent="worker", text="/steer red")).endswith("hops")
        assert "got None" in await use(tools, "ask_agent", agent="worker", text="ask")

    assert await scene.mesh.questions(chain) == questions
    await scene.mesh.answer(chain, "blue")
    assert (await scene.mesh.result(chain, timeout=PATIENCE)).text == "got blue"
