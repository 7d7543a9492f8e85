import json

import attrs
import pytest

from agentmesh import Attachment, Mesh, Reply
from agentmesh.builtin.openai import OpenAI
from agentmesh.testing import AgentContract, TestChannel
from tests.real.model import Call, Fail, ScriptedModel
from tests.real.steering import steer
from tests.scripted import script
from tests.servers import free_port
from tests.testing.endpoint import endpoint

pytestmark = pytest.mark.anyio

KEY = "sk-a-key-for-the-tests"


class TestOpenAI(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls):
        with ScriptedModel(steer) as model:
            yield lambda: OpenAI(base_url=model.url, model="scripted")


@pytest.fixture
def model():
    with ScriptedModel(lambda request: "fine") as model:
        yield model


@pytest.fixture
def make_mesh(model, nats_url, mesh_name):
    def make(connector=OpenAI, **keys):
        mesh = Mesh(nats=nats_url, name=mesh_name)
        mesh.add("llm", connector(**{"base_url": model.url, "model": "scripted", **keys}))

        @mesh.agent("adder")
        async def adder(turn):
            return "four"

        return mesh

    return make


async def test_a_request_holds_what_was_configured(model, make_mesh):
    keys = {"api_key": KEY, "system": "Be brief.", "parameters": {"temperature": 0}}
    async with make_mesh(**keys, tools=False, stream=False) as mesh:
        assert (await mesh.ask("llm", "hi")).text == "fine"
    (request,) = model.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.system == "Be brief."
    assert request.body == {
        "model": "scripted",
        "temperature": 0,
        "stream": False,
        "messages": request.messages,
    }


async def test_the_history_is_bounded_and_outlives_the_process(model, make_mesh):
    for words in (["first", "second"], ["third", "fourth"]):
        async with make_mesh(max_history=2) as mesh:
            for word in words:
                await mesh.ask("llm", word)
    request = model.requests[-1]
    assert [message["role"] for message in request.messages] == ["user", "assistant"] * 2 + ["user"]
    assert all(
        word in text for word, text in zip(["second", "third", "fourth"], request.user_texts, strict=True)
    )


async def test_a_huge_message_leaves_room_for_the_rest_of_the_history(model, make_mesh):
    async with make_mesh(max_history_size="3KB") as mesh:
        for text in ("apple", "start" + "长" * 300_000, "next"):
            assert (await mesh.ask("llm", text)).text == "fine"
        apple, huge, _ = model.requests[-1].user_texts
        assert "apple" in apple
        assert "start长" in huge
        for _ in range(4):
            await mesh.ask("llm", "长" * 1000)
    assert 1000 < len(json.dumps(model.requests[-1].messages[:-1])) <= 3000


async def test_a_rerun_does_not_double_the_history(model, make_mesh):
    class Rerun(OpenAI):
        async def take_turn(self, turn):
            await super().take_turn(turn)
            return await super().take_turn(attrs.evolve(turn, attempt=2))

    async with make_mesh(Rerun) as mesh:
        await mesh.ask("llm", "one")
        await mesh.ask("llm", "two")
    assert [len(request.user_texts) for request in model.requests] == [1, 1, 2, 2]


async def test_a_tool_call_belongs_to_the_turns_chain(model, make_mesh):
    question = Call("ask_agent", {"agent": "adder", "text": "2 + 2"}, narration="Let me ask.")
    model.script = lambda request: f"It is {request.tool_results[0]}" if request.tool_results else question
    async with make_mesh() as mesh:
        result = await mesh.ask("llm", "add")
    assert (result.text, result.turns) == ("It is four", 2)
    calling, answer = model.requests[1].messages[-2:]
    assert answer["tool_call_id"] == calling["tool_calls"][0]["id"]
    assert "ask_agent" in model.requests[0].tool_names


async def test_the_model_chooses_the_files_of_a_task_and_the_new_one_comes_back(model, make_mesh):
    question = Call("ask_agent", {"agent": "legal", "text": "review", "files": ["b.pdf"]})
    model.script = lambda request: "Reviewed." if request.tool_results else question
    mesh, marked = make_mesh(), Attachment("marked.md", b"clause 2 is risky")
    legal = script(mesh, "legal", Reply("done", [marked]))
    files = [Attachment("a.pdf", b"a"), Attachment("b.pdf", b"b")]
    async with mesh:
        result = await mesh.ask("llm", "review b", attachments=files)
    offered = {t["function"]["name"]: t["function"]["parameters"] for t in model.requests[0].body["tools"]}
    assert {name for name in offered if "files" in offered[name]["properties"]} == {
        "ask_agent",
        "send_to_agent",
    }
    assert (legal[0].attachments, [*result.attachments]) == ((files[1],), [marked])
    assert "clause 2 is risky" in model.requests[1].tool_results[0]


async def test_tool_rounds_are_finite_and_bad_arguments_go_back_to_the_model(model, make_mesh):
    model.script = lambda request: Call("list_agents", ["not", "an", "object"])
    async with make_mesh(max_tool_rounds=2) as mesh:
        result = await mesh.ask("llm", "go")
    assert result.status == "failed"
    assert "max_tool_rounds = 2" in result.notices[0].text
    assert [request.body.get("tool_choice") for request in model.requests] == [None, None, "none"]
    assert "one JSON object" in model.requests[1].tool_results[0]


async def test_a_failure_names_its_cause_and_cure_and_is_not_retried(model, make_mesh):
    failures = [
        (Fail(401, f"Incorrect key {KEY}"), "401: Incorrect key ***. Check `api_key`"),
        (Fail(404, "no such model"), "Check `model`"),
        (Fail(400, "gemma does not support tools"), "tools = false"),
        (Fail(429, "out of quota"), "429: out of quota"),
        (Fail(501, "oops"), "501: oops"),
    ]
    async with make_mesh(api_key=KEY) as mesh:
        for failure, words in failures:
            model.script = lambda request, failure=failure: failure
            result = await mesh.ask("llm", "hi")
            assert result.status == "failed"
            assert words in result.notices[0].text
    assert len(model.requests) == len(failures)


async def test_an_outage_after_a_tool_has_run_fails_the_turn(model, make_mesh):
    model.script = lambda request: Fail(502, "no upstream") if request.tool_results else Call("list_agents")
    async with make_mesh() as mesh:
        result = await mesh.ask("llm", "hi", timeout=60)
    assert (result.status, len(model.requests)) == ("failed", 2)


async def test_running_out_of_tokens_before_any_text_is_not_silence(make_mesh):
    body = json.dumps({"choices": [{"message": {"content": ""}, "finish_reason": "length"}]})
    with endpoint(lambda request: (200, "application/json", body)) as url:
        async with make_mesh(base_url=url) as mesh:
            result = await mesh.ask("llm", "think")
    assert "finish_reason: length" in result.notices[0].text


async def test_https_to_a_plain_server_fails_and_does_not_wait(nats_url, make_mesh):
    async with make_mesh(base_url=f"https://{nats_url.rpartition('/')[2].rpartition('@')[2]}/v1") as mesh:
        result = await mesh.ask("llm", "hi", timeout=60)
    assert result.status == "failed"
    assert "SSL" in result.notices[0].text


async def test_a_message_waits_for_an_endpoint_that_is_down(make_mesh):
    port, chat = free_port(), TestChannel()
    mesh = make_mesh(base_url=f"http://127.0.0.1:{port}/v1")
    mesh.add("chat", chat, agent="llm")
    async with mesh:
        await chat.say("hi")
        await chat.wait_for(lambda message: message.reason == "agent_down")
        with ScriptedModel(lambda request: "back", port=port):
            await chat.wait_for(lambda message: message.kind == "reply")
    assert [message.text for message in chat.sent][1:] == ["back"]


async def test_check_tries_the_address_and_the_model(model, monkeypatch):
    async def check(**keys):
        (finding,) = await OpenAI(**{"base_url": model.url, "model": "scripted", **keys}).check(None)
        return f"{finding.level}: {finding.message} {finding.cure}"

    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert (await check()).startswith("ok")
    assert "one of: scripted" in await check(model="other")
    assert "/v1" in await check(base_url=model.url.removesuffix("/v1"))
    assert (await check(base_url=f"http://127.0.0.1:{free_port()}")).startswith("error: Can't reach")


@pytest.mark.parametrize(("name", "value"), [("all_proxy", "socks://127.0.0.1:9"), ("no_proxy", "[::1]")])
async def test_proxy_variables_that_httpx_rejects_do_not_affect_a_local_model(
    model, monkeypatch, name, value
):
    monkeypatch.setenv(name, value)
    (finding,) = await OpenAI(base_url=model.url, model="scripted").check(None)
    assert finding.level == "ok"


@pytest.mark.parametrize(
    "keys",
    [
        {"base_url": "localhost:11434"},
        {"base_url": "http://ann:hunter22@localhost/v1"},
        {"api_key": "hunter22\nmore"},
        {"max_history_size": "1MB"},
        {"max_tool_rounds": 0},
        {"parameters": {"messages": []}},
    ],
)
def test_a_wrong_key_is_refused_without_showing_a_secret(keys):
    with pytest.raises(ValueError, match=r"expected|must be") as error:
        OpenAI(**{"base_url": "http://localhost/v1", "model": "m", **keys})
    assert "hunter22" not in str(error.value)
