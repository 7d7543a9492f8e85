"""The ways in which model servers differ, each streamed and not."""

import json
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from agentmesh.agents.running import RunningTurn
from agentmesh.builtin.openai import OpenAI, endpoint, patience
from agentmesh.connector import ConnectorError
from tests.builtin.openai.provider import calls, fails, provider, said, says
from tests.kit.socks import socks_proxy
from tests.real.model import ScriptedModel
from tests.scripted import script
from tests.servers import make_certificates

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def keys(request):
    return {"stream": request.param}


@pytest.fixture
def drafts(monkeypatch):
    """All that the connector shows, if each event of a stream comes by itself."""
    texts, progress, read = [], RunningTurn.progress, endpoint._read

    async def noting(self, text, kind):
        texts.append(text)
        await progress(self, text, kind)

    async def by_lines(response, *rest):
        async def lines():
            for line in body.splitlines(keepends=True):
                yield line

        body, response.aiter_bytes = await response.aread(), lines
        await read(response, *rest)

    monkeypatch.setattr(RunningTurn, "progress", noting)
    monkeypatch.setattr(endpoint, "_read", by_lines)
    return texts


async def test_thinking_is_not_shown_drafted_routed_or_kept(mesh, keys, drafts):
    thought, artist = "Should I ask?\n@artist draw it. No.", script(mesh, "artist", "a picture")
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
    answers = [
        says(f"<think>{thought}</think>It is 4."),
        says([*parts, {"type": "text", "text": "It is "}, {"type": "text", "text": "4."}]),
        says("It is 4.", reasoning_content=thought),
    ]
    with provider(mesh, *answers, keys=keys) as requests:
        async with mesh:
            assert [(await mesh.ask("llm", "2 + 2")).text for _ in answers] == ["It is 4."] * 3
    assert (artist, said(requests[-1], "assistant")) == ([], ["It is 4."] * 2)
    assert all("It is 4.".startswith(draft) for draft in drafts)
    assert any(drafts) == keys["stream"]


@pytest.mark.parametrize(
    ("keys", "lessons"), [({"starts_thinking": True}, 0), ({"model": "DeepSeek-R1:8b"}, 0), ({}, 1)]
)
async def test_a_model_that_sends_only_the_closing_tag_is_known_by_key_name_or_answer(
    mesh, drafts, keys, lessons
):
    with provider(mesh, says("Hm, no.</think>It is 4."), keys=keys):
        async with mesh:
            for _ in range(lessons + 1):
                drafts.clear()
                assert (await mesh.ask("llm", "2 + 2")).text == "It is 4."
    assert drafts[-1] == "It is 4." and all("It is 4.".startswith(draft) for draft in drafts)


async def test_what_the_provider_put_on_a_call_and_its_message_goes_back_within_the_turn(mesh, keys):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    details = [{"type": "reasoning.encrypted", "data": "ZGF0YQ"}]
    message = {"content": "<think>Hmm</think>", "reasoning_content": "Look.", "reasoning_details": details}
    calling = calls("list_agents", extras=signature, message=message)
    with provider(mesh, calling, calling, says("done"), keys=keys) as requests:
        async with mesh:
            for text in ("one", "two"):
                assert (await mesh.ask("llm", text)).text == "done"
    assert requests[2]["messages"][1::2] == [calling["choices"][0]["message"]] * 2
    assert requests[3]["messages"][1] == {"role": "assistant", "content": "done"}


async def test_a_field_that_the_server_will_not_take_back_is_left_out(mesh):
    def strict(request):
        if "reasoning_content" not in request["messages"][1]:
            return says("done")
        where = ["body", "messages", 1, "assistant", "reasoning_content"]
        detail = [{"type": "extra_forbidden", "loc": where, "msg": "Extra inputs are not permitted"}]
        return 422, "application/json", json.dumps({"detail": detail})

    calling = calls("list_agents", message={"reasoning_content": "Look.", "signature": "c2ln"})
    with provider(mesh, calling, strict) as requests:
        async with mesh:
            assert (await mesh.ask("llm", "hi")).text == "done"
    assert (len(requests), requests[2]["messages"][1]["signature"]) == (3, "c2ln")


async def test_only_an_overflow_that_it_cures_costs_history(mesh, keys):
    def small(request):
        texts = said(request, "user")
        if "wrong" in texts[-1]:
            return fails(400, "Invalid value for temperature")
        if len(texts) > 3 or "huge" in texts[-1]:
            return fails(400, "Too much.", code="context_length_exceeded")
        return says(texts[-1].split()[1])

    with provider(mesh, small, keys=keys) as requests:
        async with mesh:
            results = [await mesh.ask("llm", text) for text in ("a", "b", "c", "d", "wrong", "huge", "e")]
    assert [result.text for result in results] == ["a", "b", "c", "d", "", "", "e"]
    assert "Even with no history" in results[5].notices[0].text
    assert [said(request, "assistant") for request in requests[-2:]] == [["b", "c", "d"], ["c", "d"]]


async def test_an_overflow_after_a_tool_keeps_the_turns_own_messages(mesh):
    other, full = script(mesh, "other", "four"), fails(400, "prompt is too long")
    answers = says("old"), calls("ask_agent", agent="other", text="2 + 2"), full, says("done")
    with provider(mesh, *answers, keys={"system": "Be brief."}) as requests:
        async with mesh:
            await mesh.ask("llm", "one")
            assert (await mesh.ask("llm", "two")).text == "done"
    assert [message["role"] for message in requests[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert len(other) == 1


async def test_an_answer_that_was_cut_off_is_marked(mesh, keys):
    answers = says("It is", "length"), says("```\nx =", "length"), says("<think>Hm", "length")
    with provider(mesh, *answers, keys=keys | {"parameters": {"max_tokens": 3}}):
        async with mesh:
            words, code, thought = [await mesh.ask("llm", "hi") for _ in answers]
    mark = "\n\n[Cut off at the model's token limit.]"
    assert (words.text, code.text) == ("It is" + mark, "```\nx =\n```" + mark)
    assert thought.status == "failed" and "finish_reason: length" in thought.notices[0].text


async def test_a_history_that_leaves_no_room_to_answer_is_halved(mesh):
    with provider(mesh, says("a"), says("b"), says("<think>Hm", "length"), says("c")) as requests:
        async with mesh:
            assert [(await mesh.ask("llm", "hi")).text for _ in range(3)] == ["a", "b", "c"]
    assert said(requests[-1], "assistant") == ["b"]


async def test_a_500_is_tried_three_times_for_each_request_and_no_tool_runs_twice(mesh, keys, monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_PAUSE", 0.001)
    other, oops = script(mesh, "other", "four"), fails(500, "oops")
    answers = oops, oops, calls("ask_agent", agent="other", text="2 + 2"), oops, oops, says("done"), oops
    with provider(mesh, *answers, keys=keys) as requests:
        async with mesh:
            answered, failed = await mesh.ask("llm", "one"), await mesh.ask("llm", "two")
    assert (answered.text, answered.notices, len(other), len(requests)) == ("done", (), 1, 9)
    assert "500: oops. It was tried 3 times." in failed.notices[0].text


async def finding(**keys):
    [found] = await OpenAI(model="scripted", **keys).check(None)
    return f"{found.level}: {found.message} {found.cure}"


async def test_tls_ca_names_the_authority_to_trust(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"data": [{"id": "scripted"}]}')

    authority = make_certificates(tmp_path).ca
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/v1"
        try:
            assert (await finding(base_url=url, tls_ca=authority)).startswith("ok")
            assert "Set `tls_ca` to the authority" in await finding(base_url=url)
        finally:
            server.shutdown()
    with pytest.raises(ConnectorError, match=r"server\.key can't be read as a certificate"):
        await finding(base_url=url, tls_ca=tmp_path / "server.key")


@pytest.mark.parametrize("setting", ["`proxy`", "ALL_PROXY"])
async def test_a_socks_proxy_carries_turns_and_is_named_when_it_is_gone(mesh, monkeypatch, setting):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with ScriptedModel(lambda request: "fine") as model:
        keys = {"base_url": model.url.replace("127.0.0.1", "model.test")}
        async with socks_proxy() as (address, hosts):
            if setting == "ALL_PROXY":
                monkeypatch.setenv(setting, f"socks://{address}")
            else:
                keys["proxy"] = f"socks://{address}"
            mesh.add("llm", OpenAI(model="scripted", **keys))
            async with mesh:
                assert (await mesh.ask("llm", "hi")).text == "fine"
    assert hosts == [b"model.test"]
    assert f"through {setting}: " in await finding(**keys)
