"""Refusals, failures, retries and slow clients."""

import json

import anyio
import openai
import pytest

from agentmesh import BusError
from agentmesh.channels import inbox
from agentmesh.serve import api_channel, listener
from agentmesh.serve.openai import OpenAIServer
from tests.serve.openai.rig import TOKENS, remember, user
from tests.waiting import until

pytestmark = pytest.mark.anyio

ANN = {"Authorization": f"Bearer {TOKENS['ann']}"}
HEAD = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKENS['ann']}\r\n"


def body(content="hi", **fields):
    return json.dumps({"model": "worker", "messages": [user(content)], **fields})


def retry(count):
    return {"extra_headers": {"x-stainless-retry-count": str(count)}}


async def connect(rig, text):
    stream = await anyio.connect_tcp("127.0.0.1", int(rig.url.rpartition(":")[2]))
    await stream.send(text.encode())
    return stream


def test_it_is_on_loopback_and_needs_a_token():
    assert OpenAIServer(tokens=TOKENS).url == "http://127.0.0.1:8770"
    with pytest.raises(ValueError, match="a token for each person"):
        OpenAIServer(tokens={})
    with pytest.raises(ValueError, match="begins with https://"):
        OpenAIServer(tokens=TOKENS, public_url="chat.example.com")


async def test_doctor_has_no_warning_for_a_listener_on_loopback():
    [finding] = await OpenAIServer(listen="127.0.0.1:0", tokens=TOKENS).check(None)
    assert finding.level == "ok"


async def test_bad_requests_get_openais_errors(rig, monkeypatch):
    monkeypatch.setattr(api_channel, "MAX_BODY_BYTES", 5 * 2**20)
    cases = [
        ("{", 400, "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ("[]", 400, "Expected `object`"),
        (body(7), 400, "$.messages[0].content"),
        (body(" "), 400, "is empty"),
        (body(messages=[]), 400, "must be the user's"),
        (body(n=2), 400, "`n` must be 1"),
        (body(tool_choice="required"), 400, "its own tools"),
        (body([{"type": "file", "file": {"file_id": "f"}}]), 400, "no uploads by id"),
        (body([{"type": "image_url", "image_url": {"url": "data:image/png;base64,ü"}}]), 400, "not base64"),
        (body(model="wroker", stream=True), 404, "Did you mean 'worker'? Valid: worker."),
        (body(model="echo"), 404, "no model 'echo'"),
        (body(model="\ud83d"), 404, "no model"),
        (body("x" * (4 * 2**20 + 1), stream=True), 413, "longer than 4 MiB"),
        (body(tools=[0] * 100_000), 413, "100,000 JSON values"),
        (body("a\\", tools=[""] * 300_000), 413, "100,000 JSON values"),
        (body('",[{\\' * 150_000, n=2), 400, "`n` must be 1"),
        (" " * 20 * 2**20, 413, "can hold 5 MiB"),
    ]
    async with rig.running(may_call=["worker"]):
        for content, status, words in cases:
            response = await rig.http.post(f"{rig.url}/v1/chat/completions", content=content, headers=ANN)
            assert response.status_code == status and words in response.json()["error"]["message"]
        with pytest.raises(openai.AuthenticationError) as refusal:
            await rig.sdk.with_options(api_key="wrong").models.list()
        assert refusal.value.code == "invalid_api_key"
        with pytest.raises(openai.NotFoundError, match="base URL ends in /v1"):
            await rig.sdk.embeddings.create(model="worker", input="x")
        assert [model.id async for model in rig.sdk.models.list()] == ["worker"]
        assert (await rig.sdk.models.retrieve("Worker")).id == "worker"
        assert rig.turns == []
        response = await rig.http.post(f"{rig.url}/v1/chat/completions", content=body("a\ud83d"), headers=ANN)
        assert response.json()["choices"][0]["message"]["content"] == "a\ufffd"


async def test_a_refused_message_can_be_sent_again_in_its_session(rig, monkeypatch):
    chat = []
    monkeypatch.setattr(inbox, "current_minute", lambda: 1)
    async with rig.running(max_per_minute=1):
        rig.sdk.max_retries = 0
        await rig.say(chat, "one")
        for text in ("/usage", "two"):
            with pytest.raises(openai.RateLimitError, match="max_per_minute"):
                await rig.say(chat, text, stream=True)
        monkeypatch.setattr(inbox, "current_minute", lambda: 2)
        assert await rig.say(chat, "two", **retry(1)) == "one two"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_chain_is_an_error_and_runs_once(rig, stream):
    async def handler(turn):
        raise RuntimeError("out of ink")

    async with rig.running(handler):
        with pytest.raises(openai.APIError, match=r"worker failed: .*out of ink") as failure:
            await rig.say([], "write", stream=stream)
        with pytest.raises(openai.InternalServerError, match="out of ink"):
            await rig.say([], "write", **retry(1))
    assert (failure.value.code, len(rig.turns)) == ("agent_error", 1)


async def test_a_retry_after_a_timeout_does_not_run_the_stopped_chain_again(rig):
    begun = anyio.Event()

    async def handler(turn):
        begun.set()
        await anyio.sleep_forever()

    async with rig.running(handler):
        async with anyio.create_task_group() as first_try:
            first_try.start_soon(rig.create, "work")
            await begun.wait()
            first_try.cancel_scope.cancel()
        with pytest.raises(openai.ConflictError, match="not run again"):
            await rig.create("work", **retry(1))
    assert len(rig.turns) == 1


async def test_each_retry_of_requests_that_are_alike_goes_on_from_its_own_first_try(rig):
    async def handler(turn):
        if len(rig.turns) == 1:
            await anyio.sleep_forever()
        return f"answer {len(rig.turns)}"

    async with rig.running(handler):
        async with anyio.create_task_group() as first_try:
            first_try.start_soon(rig.create, "work")
            await until(lambda: rig.turns)
            first_try.cancel_scope.cancel()
        assert (await rig.mesh.result(rig.turns[0].chain)).reason == "cancelled"
        assert await rig.say([], "work") == "answer 2"
        with pytest.raises(openai.ConflictError, match="not run again"):
            await rig.create("work", **retry(1))
        assert await rig.say([], "work", **retry(1)) == "answer 2"
        # This one's first try never came.
        assert await rig.say([], "work", **retry(1)) == "answer 3"


async def test_a_retry_gets_the_answer_that_was_lost(rig):
    chat = []
    async with rig.running():
        await rig.say([], "one")
        assert await rig.say(chat, "one", **retry(1)) == "one"
        assert await rig.say(chat, "two") == "one two"
    assert len(rig.turns) == 2


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_retry_after_an_outage_runs_the_message_once(rig, monkeypatch, is_stored):
    begin = inbox.ChannelInbox.begin

    async def unconfirmed(self, message):
        monkeypatch.setattr(inbox.ChannelInbox, "begin", begin)
        if is_stored:
            await begin(self, message)
        raise BusError("NATS did not answer.")

    monkeypatch.setattr(inbox.ChannelInbox, "begin", unconfirmed)
    async with rig.running():
        assert await rig.say([], "one") == "one"
    assert len(rig.turns) == 1


@pytest.mark.parametrize("text", [HEAD, HEAD + "Content-Length: 9\r\n\r\n{"], ids=["headers", "body"])
async def test_a_slow_request_gets_408(rig, monkeypatch, text):
    async with rig.running():
        await rig.say(chat := [], "one")
        monkeypatch.setattr(listener, "_TIME_FOR_HEADERS", 0.5)
        monkeypatch.setattr(api_channel, "_LONGEST_SILENCE", 0.5)
        async with await connect(rig, text) as slow:
            head, _, content = b"".join([data async for data in slow]).partition(b"\r\n\r\n")
        monkeypatch.undo()
        assert await rig.say(chat, "two") == "one two"
    assert head.startswith(b"HTTP/1.1 408") and json.loads(content)["error"]["code"] == "request_timeout"


async def test_a_client_that_stops_reading_is_dropped_and_holds_up_nobody(rig, monkeypatch):
    monkeypatch.setattr(listener, "_TIME_TO_READ", 0.3)
    stopped = anyio.Event()

    async def handler(turn):
        if turn.text != "flood":
            return await remember(turn)
        try:
            while True:
                for letter in "äö":
                    await turn.progress(letter * 100_000)
                    await anyio.sleep(0.02)
        finally:
            stopped.set()

    content = body("flood", stream=True)
    async with (
        rig.running(handler),
        await connect(rig, f"{HEAD}Content-Length: {len(content)}\r\n\r\n{content}"),
    ):
        assert await rig.say([], "one") == "one"
        await stopped.wait()
