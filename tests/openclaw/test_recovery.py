"""A reply is found again after the socket, the node or the gateway is lost."""

import anyio
import pytest

from agentmesh.connector import AgentError
from agentmesh.testing.steering import instruction
from tests.openclaw.harness import PATIENCE, REAL, Context, Session, answer, claw, in_background, mesh_with
from tests.openclaw.relay import relay_to
from tests.openclaw.trials import after_tools
from tests.real.model import Call, Fail, Hang, Say, Tokens
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]

# Longer than what agent.wait returns, and than what chat.history does by default.
LONG_REPLY = " ".join(f"word{number}" for number in range(3000))


async def test_a_reply_is_recovered_after_the_socket_drops(gateway, model):
    hang = Hang(then=LONG_REPLY)
    model.script = lambda request: hang
    async with relay_to(gateway) as relay, mesh_with(claw(relay)) as mesh:
        chain = await mesh.send("claw", "hi")
        await until(lambda: model.requests, PATIENCE)
        relay.cut()
        await until(lambda: relay.connections == 2)
        hang.release_event.set()
        result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text, len(model.requests)) == ("completed", LONG_REPLY, 1)
    assert Tokens.of(result.usage) == model.tally()


@pytest.mark.parametrize(("ending", "outcome"), [(Fail(), "provider rejected"), ("NO_REPLY", "")])
async def test_a_failure_or_silence_is_recovered_as_what_it_was(gateway, model, tmp_path, ending, outcome):
    model.script = lambda request: ending
    connector, session = claw(gateway), Session()

    async def attempt(number):
        try:
            return await connector.take_turn(session.turn("hi", id="turn", attempt=number))
        except AgentError as error:
            return str(error)

    async with connector.running(Context(tmp_path)):
        first, calls = await attempt(1), len(model.requests)
        assert outcome in first if outcome else first == ""
        assert (await attempt(2), len(model.requests)) == (first, calls)


@pytest.mark.parametrize("words", ["Here.\n", ""])
async def test_a_recovered_reply_still_sends_its_file(gateway, model, tmp_path, words):
    (gateway.workspace / "kept.txt").write_text("kept")
    model.script = lambda request: f"{words}MEDIA:./kept.txt"
    connector, session = claw(gateway), Session()
    async with connector.running(Context(tmp_path)):
        replies = [await connector.take_turn(session.turn("hi", id="turn", attempt=n)) for n in (1, 2)]
    assert (replies, len(model.requests)) == ([f"{words}MEDIA:./kept.txt"] * 2, 1)


async def test_a_request_that_never_arrived_is_sent_again(gateway, model):
    async with relay_to(gateway) as relay, mesh_with(claw(relay)) as mesh:
        relay.lose_next_request = True
        assert await answer(mesh, instruction("say", "once")) == "once"
    assert (relay.connections, len(model.requests)) == (2, 1)


async def test_a_turn_cancelled_without_a_socket_is_aborted_on_the_next(gateway, model, tmp_path):
    context, session = Context(tmp_path), Session()
    async with relay_to(gateway) as relay, (connector := claw(relay)).running(context):
        async with in_background(connector, session.turn(instruction("hang"), timeout=3600)):
            await until(lambda: model.requests, PATIENCE)
            relay.cut(stay_closed=True)
            await until(lambda: context.reports)
        relay.open = True
        await until(lambda: context.reports[-1] is None)
        assert await connector.take_turn(session.turn(instruction("say", "free"))) == "free"


async def test_a_rerun_on_another_node_takes_over_the_run_of_one_that_died(gateway, model, tmp_path):
    hang, session = Hang(then="the only answer"), Session()
    model.script = lambda request: hang
    async with (
        relay_to(gateway) as relay,
        (dead := claw(relay)).running(Context(tmp_path / "first")),
        in_background(dead, session.turn("hi", id="turn")),
    ):
        await until(lambda: model.requests, PATIENCE)
        relay.cut(stay_closed=True)
    async with (
        (heir := claw(gateway)).running(Context(tmp_path / "second")),
        in_background(heir, session.turn("hi", id="turn", attempt=2)) as replies,
    ):
        await until(lambda: len(session.bound) == 2)
        hang.release_event.set()
        assert await until(lambda: replies, PATIENCE) == ["the only answer"]
    assert (len(model.requests), session.spent) == (1, model.tally())


async def test_a_rerun_starts_afresh_if_a_shutdown_aborted_the_first_run(gateway, model, tmp_path):
    model.script = after_tools(1, Hang())
    connector, session = claw(gateway), Session()
    async with connector.running(Context(tmp_path)), in_background(connector, session.turn("hi", id="turn")):
        await until(lambda: len(model.requests) == 2, PATIENCE)
    model.script = lambda request: "second time"
    async with connector.running(Context(tmp_path)):
        assert await connector.take_turn(session.turn("hi", id="turn", attempt=2)) == "second time"
    assert (len(model.requests), session.spent) == (3, model.tally())


async def test_calls_of_mesh_tools_are_still_announced_after_the_socket_drops(gateway, model, tmp_path):
    session, arguments = Session(), {"agent": "poet", "text": "hi"}
    call = Call("tool_call", {"id": "agentmesh__ask_agent", "args": arguments})
    hang = Hang(then=call)
    model.script = lambda request: "done" if session.expected else hang
    async with (
        relay_to(gateway) as relay,
        (connector := claw(relay, agent="guarded")).running(Context(tmp_path)),
        in_background(connector, session.turn("hi")) as replies,
    ):
        await until(lambda: model.requests, PATIENCE)
        relay.cut()
        await until(lambda: relay.connections == 2)
        hang.release_event.set()
        await until(lambda: replies, PATIENCE)
    assert session.expected[:1] == [("ask_agent", arguments)]
    assert session.spent == model.tally()


async def test_runs_that_the_gateway_resumes_after_a_crash_answer_and_can_be_stopped(
    gateway, model, tmp_path
):
    def after_the_crash(request):
        if "are you free" in request.last_user:
            return "free"
        endless = any("ramble" in text for text in request.user_texts)
        return Say("and on " * 5000, chunks=5000, delay=0.2) if endless else "resumed"

    model.script = lambda request: Hang()
    connector, ann, bob = claw(gateway), Session(), Session()
    async with connector.running(Context(tmp_path)), in_background(connector, ann.turn("hi")) as replies:
        async with in_background(connector, bob.turn("ramble", timeout=3600)):
            await until(lambda: len(model.requests) == 2, PATIENCE)
            gateway.kill()
            model.script = after_the_crash
            await anyio.to_thread.run_sync(gateway.start)
            await until(lambda: bob.shown, PATIENCE)
        # The gateway resumes one session after the other, so Ann may have had to wait for Bob.
        assert await until(lambda: replies, PATIENCE) == ["resumed"]
        assert (len(model.requests), ann.spent) == (4, model.tally())
        assert await connector.take_turn(bob.turn("are you free?")) == "free"
