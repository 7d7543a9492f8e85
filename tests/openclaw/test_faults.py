"""Faults that a real gateway doesn't produce on demand."""

import logging

import pytest
from websockets.asyncio.server import serve

from agentmesh.connector import AgentError, Attachment, ConnectorError, Reason, Unavailable
from agentmesh_openclaw import OpenClaw
from agentmesh_openclaw.device import Device
from agentmesh_openclaw.endpoint import Endpoint
from tests.openclaw.fake import fake_gateway, frames, hello, refusal
from tests.openclaw.harness import PATIENCE, Context, Session, claw, in_background, mesh_with, problems
from tests.real.openclaw import CURRENT, PROTOCOL_3, TOKEN, free_port, merged
from tests.waiting import until

pytestmark = pytest.mark.anyio

REPLY = "Hello from the agent."
ACCEPTED, *_, FINISHED = frames("agent turn")


def ending_with(**payload):
    return [ACCEPTED, merged(FINISHED, {"payload": payload})]


async def reply_to(turn, tmp_path, /, **fake_options):
    async with fake_gateway(**fake_options) as fake:
        connector = claw(fake)
        async with connector.running(Context(tmp_path)):
            try:
                return await connector.take_turn(turn)
            except (AgentError, Unavailable) as error:
                return error


@pytest.mark.parametrize(
    ("greeting", "cause", "cure"),
    [
        (hello(auth={"scopes": []}), "without the scope operator.write", "Origin header"),
        (hello(auth={"scopes": ["operator.read"]}), "without the scope operator.write", "devices list"),
        (
            refusal("mismatch", code="PROTOCOL_MISMATCH", expectedProtocol=5),
            "protocol 5",
            "Upgrade agentmesh",
        ),
        (refusal("mismatch", expectedProtocol=2), "protocol 2", "Upgrade OpenClaw"),
        (refusal("invalid connect params: at /client"), "invalid connect params", "openclaw logs"),
        (
            merged(frames("bad token")[0], {"error": {"details": {"code": "AUTH_RATE_LIMITED"}}}),
            "locked",
            "wait",
        ),
    ],
)
async def test_a_refusal_that_cannot_heal_is_explained_and_not_retried(tmp_path, greeting, cause, cure):
    async with fake_gateway(greeting=greeting) as fake:
        with pytest.raises(ConnectorError, match=cause):
            async with claw(fake).running(Context(tmp_path)):
                pass
        assert len(fake.received("connect")) == 1
        [finding] = await problems(claw(fake), tmp_path)
    assert finding.level == "error"
    assert cause in finding.message
    assert cure in finding.cure


@pytest.mark.parametrize(
    ("defaults", "cause"),
    [({"modelConfigured": False}, "no model"), ({"selectionRequired": True}, "no default")],
)
async def test_doctor_finds_a_gateway_that_cannot_run_a_turn(tmp_path, defaults, cause):
    async with fake_gateway(greeting=hello(snapshot={"sessionDefaults": defaults})) as fake:
        [finding] = await problems(claw(fake), tmp_path)
    assert finding.level == "error"
    assert cause in finding.message


async def test_doctor_warns_of_plain_text_to_another_host(tmp_path, monkeypatch):
    async with fake_gateway() as fake:
        assert await problems(claw(fake), tmp_path) == []
        monkeypatch.setattr(Endpoint, "is_loopback", False)
        monkeypatch.setenv("no_proxy", "*")
        [finding] = await problems(claw(fake), tmp_path)
    assert finding.level == "warning"
    assert "unencrypted" in finding.message


@pytest.mark.parametrize(("version", "is_tested"), [(CURRENT, True), (PROTOCOL_3, True), ("2027.1.1", False)])
async def test_doctor_warns_of_a_release_that_is_not_tested(tmp_path, version, is_tested):
    async with fake_gateway(greeting=hello(server={"version": version})) as fake:
        found = [(finding.level, finding.message) for finding in await problems(claw(fake), tmp_path)]
    warning = f"agentmesh is tested with OpenClaw {PROTOCOL_3} and {CURRENT}, and this is {version}."
    assert found == ([] if is_tested else [("warning", warning)])


@pytest.mark.parametrize(
    ("meta", "spent"),
    [
        ({"usage": {"input": 5, "cacheRead": 3, "cacheWrite": 2, "output": 7}}, (10, 7, 3)),
        ({"usage": {"input": 5, "output": 7}, "costUsd": float("inf")}, (5, 7, 0)),
        ({"usage": {"input": -5, "output": 7}}, (0, 0, 0)),
        ({"usage": {"input": "5", "output": 7}}, (0, 0, 0)),
        ({"usage": []}, (0, 0, 0)),
    ],
)
async def test_the_cache_is_part_of_the_input_and_odd_figures_cost_no_reply(tmp_path, meta, spent):
    session, result = Session(), {"payloads": [{"text": REPLY}], "meta": {"agentMeta": meta}}
    ending = FINISHED | {"payload": {"status": "ok", "result": result}}
    assert await reply_to(session.turn("hi"), tmp_path, turn=[ACCEPTED, ending]) == REPLY
    assert session.spent == spent


async def test_a_question_for_a_secret_is_never_put_to_the_chat(tmp_path):
    asked = {"id": "ask", "questions": [{"questionId": "key", "question": "Your key?", "isSecret": True}]}
    turn = [ACCEPTED, {"type": "event", "event": "question.requested", "payload": asked}]
    async with (
        fake_gateway(turn=turn) as fake,
        (connector := claw(fake)).running(Context(tmp_path)),
        in_background(connector, Session().turn("hi")),
    ):
        assert await until(lambda: fake.received("question.resolve")) == [{"id": "ask", "cancel": True}]


async def test_doctor_finds_a_dead_gateway(tmp_path):
    url = f"ws://127.0.0.1:{free_port()}"
    [finding] = await problems(OpenClaw(url=url), tmp_path)
    assert finding.level == "error"
    assert f"No OpenClaw gateway answers at {url}" in finding.message
    assert "openclaw gateway run" in finding.cure


async def test_another_kind_of_server_is_not_sent_the_token(tmp_path):
    received = []

    async def chatter(socket):
        await socket.send("welcome")
        received.extend([message async for message in socket])

    async with serve(chatter, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        [finding] = await problems(OpenClaw(url=url, token=TOKEN), tmp_path)
    assert "is not an OpenClaw gateway" in finding.message
    assert received == []


async def test_a_proxy_that_the_gateway_does_not_trust_is_named(tmp_path):
    async with fake_gateway(process_request=lambda socket, request: socket.respond(403, "no")) as fake:
        [finding] = await problems(claw(fake), tmp_path)
    assert "HTTP 403" in finding.message
    assert "trustedProxies" in finding.cure


async def test_a_message_waits_for_a_gateway_that_is_down(caplog):
    port = free_port()
    async with mesh_with(OpenClaw(url=f"ws://127.0.0.1:{port}")) as mesh:
        chain = await mesh.send("claw", "hi")
        await until(lambda: "No OpenClaw gateway answers" in caplog.text)
        async with fake_gateway(port=port) as fake:
            result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text) == ("completed", REPLY)
    assert len(fake.received("agent")) == 1


async def test_a_gateway_that_is_starting_is_tried_again(tmp_path):
    context = Context(tmp_path)
    async with fake_gateway(
        greeting=refusal("starting", code="UNAVAILABLE", reason="startup-sidecars")
    ) as fake:
        connector = claw(fake)
        async with connector.running(context):
            with pytest.raises(Unavailable, match="not ready"):
                await connector.take_turn(Session().turn("hi"))
            fake.greeting = hello()
            await until(lambda: context.reports[-1] is None)
            assert await connector.take_turn(Session().turn("hi")) == REPLY
    assert len(context.reports) == 2


async def test_a_token_that_stops_working_fails_turns(caplog):
    async with fake_gateway() as fake, mesh_with(claw(fake)) as mesh:
        fake.greeting = frames("bad token")[0]
        await fake.sockets[0].close()
        await until(lambda: "refused the token" in caplog.text)
        result = await mesh.ask("claw", "hi", timeout=PATIENCE)
    assert result.status == "failed"
    assert "refused the token" in str(result.notices)


async def test_a_refused_device_token_is_dropped(tmp_path):
    greeting = merged(frames("bad token")[0], {"error": {"details": {"code": "AUTH_DEVICE_TOKEN_MISMATCH"}}})
    async with fake_gateway(greeting=greeting) as fake:
        Device(tmp_path).keep_token(fake.url, "revoked-device-token")
        [finding] = await problems(claw(fake, token=None), tmp_path)
    assert "refused the device token" in finding.message
    assert Device(tmp_path).token(fake.url) is None


async def test_a_gateway_that_stops_ticking_is_left_for_a_new_connection(tmp_path):
    async with fake_gateway(greeting=hello(policy={"tickIntervalMs": 20})) as fake:
        connector = claw(fake)
        async with connector.running(Context(tmp_path)):
            fake.greeting = hello()
            await until(lambda: len(fake.received("connect")) > 1 and fake.sockets[0].close_code)
            assert await connector.take_turn(Session().turn("hi")) == REPLY


async def test_a_gateway_that_is_shutting_down_lets_the_message_wait(tmp_path):
    error = await reply_to(Session().turn("hi"), tmp_path, turn=frames("shutdown")[:1])
    assert isinstance(error, Unavailable)


async def test_garbage_between_frames_is_passed_over(tmp_path):
    garbage = [
        "not json",
        "[1]",
        b"\xff",
        '{"type": "res", "id": []}',
        '{"type": "event", "payload": 7}',
        "[" * 10**5,
    ]
    odd = {"type": "event", "event": "chat", "payload": {"state": "delta", "message": {"content": [None, 3]}}}
    assert await reply_to(Session().turn("hi"), tmp_path, turn=[ACCEPTED, *garbage, odd, FINISHED]) == REPLY


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (frames("run timeout"), "timed out"),
        (ending_with(status="error", result={"payloads": [{"text": "broken", "isError": True}]}), "broken"),
        (ending_with(result={"payloads": [{"text": "only an error", "isError": True}]}), "only an error"),
        (ending_with(status="new", summary=None), "no cause was given"),
        ([ACCEPTED, frames("abort")[1]], "aborted in OpenClaw"),
        ([ACCEPTED, frames("abort")[-1]], "aborted in OpenClaw"),
    ],
)
async def test_a_failure_that_comes_as_ok_is_no_answer(tmp_path, turn, cause):
    error = await reply_to(Session().turn("hi"), tmp_path, turn=turn)
    assert isinstance(error, AgentError)
    assert cause in str(error)


async def test_reasoning_and_tool_warnings_are_no_part_of_the_reply(tmp_path):
    parts = [
        {"text": "hmm", "isReasoning": True},
        {"text": "one"},
        {"text": "!", "isError": True},
        {"text": "two"},
    ]
    turn = ending_with(result={"payloads": parts})
    assert await reply_to(Session().turn("hi"), tmp_path, turn=turn) == "one\n\ntwo"


@pytest.mark.parametrize(
    ("policy", "limit"),
    [({"maxPayload": 2000}, "2,000"), ({"attachments": {"maxImageBytes": 1500}}, "1,500")],
)
async def test_what_exceeds_the_gateways_limits_is_refused_here(tmp_path, policy, limit):
    turn = Session().turn("look", attachments=[Attachment("big.png", bytes(1600))])
    error = await reply_to(turn, tmp_path, greeting=hello(policy=policy))
    assert error.reason == Reason.TOO_LARGE
    assert f"at most {limit}" in str(error)


async def test_the_session_is_bound_again_if_the_gateway_renames_it(tmp_path):
    session = Session()
    await reply_to(session.turn("hi"), tmp_path)
    assert session.bound[0].startswith("agent:main:agentmesh:")
    assert session.bound[1:] == [ACCEPTED["payload"]["sessionKey"]]


async def test_the_gateways_timeout_leaves_a_week_for_waits(tmp_path):
    async with fake_gateway(turn=[ACCEPTED]) as fake:
        connector = claw(fake)
        async with (
            connector.running(Context(tmp_path)),
            in_background(connector, Session().turn("hi", timeout=0.5)),
        ):
            [sent] = await until(lambda: fake.received("agent"))
    assert sent["timeout"] == 1 + 7 * 24 * 3600


async def test_debug_logs_hold_no_frames(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    assert await reply_to(Session().turn("hi"), tmp_path) == REPLY
    assert {record.name for record in caplog.records if "TEXT" in record.getMessage()} == {
        "websockets.server"
    }
