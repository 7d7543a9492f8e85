"""Handlers and callers that do what they shouldn't harm only themselves."""

import asyncio
import threading
from contextlib import suppress

import pytest

from agentmesh import Attachment, Client, Refused, Reply
from tests.scripted import Gate, echo, reasons, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def await_a_cancelled_task(turn):
    task = asyncio.ensure_future(asyncio.sleep(60))
    task.cancel()
    await task


async def show_a_number(turn):
    await turn.progress("starting")
    await turn.progress(50)


@pytest.mark.parametrize(
    "mistake",
    [
        await_a_cancelled_task,
        show_a_number,
        lambda turn: Reply("here", [Attachment("a.txt", "text, not bytes")]),
        lambda turn: Reply("here", ["a.txt"]),
        lambda turn: Reply(None),
    ],
)
async def test_a_handlers_mistake_fails_that_turn_once(mesh, mistake):
    turns = script(mesh, "alpha", mistake, "fine")
    async with mesh:
        assert (await mesh.ask("alpha", "go", timeout=30)).reason == "agent_error"
        assert (await mesh.ask("alpha", "go", timeout=30)).text == "fine"
    assert len(turns) == 2


async def test_an_attachment_of_unknown_type_arrives(mesh):
    script(mesh, "alpha", Reply("here", [Attachment("data", b"1", None)]))
    async with mesh:
        assert (await mesh.ask("alpha", "go")).attachments[0].media_type == "application/octet-stream"


async def test_a_thread_that_outlives_its_timeout_can_call_nobody(mesh):
    timed_out, refusals = threading.Event(), []

    @mesh.agent("alpha", timeout=0.1)
    def alpha(turn):
        timed_out.wait(30)
        try:
            turn.send("beta", "late")
        except Refused as refusal:
            refusals.append(refusal.reason)

    script(mesh, "beta", echo)
    async with mesh:
        assert (await mesh.ask("alpha", "go")).reason == "turn_timeout"
        timed_out.set()
        assert await until(lambda: refusals) == ["cancelled"]


async def test_a_send_that_asyncio_cancels_midway_leaves_no_chain_stuck(mesh, monkeypatch):
    script(mesh, "alpha", echo)
    async with mesh:
        engine, stored, chains = mesh._services.engine, Gate(), []
        dispatch = engine._dispatch

        async def slowly(message):
            chains.append(message.chain)
            await stored(message)
            await dispatch(message)

        monkeypatch.setattr(engine, "_dispatch", slowly)
        sending = asyncio.ensure_future(mesh.send("alpha", "hi"))
        await stored.reached()
        sending.cancel()
        with suppress(asyncio.CancelledError):
            await sending
        stored.open()
        assert (await mesh.result(chains[0], timeout=30)).text == "hi"


async def test_many_asks_and_endless_retries_keep_the_chains_log_small(make_mesh):
    mesh = make_mesh(max_turns=11)

    async def insist(turn):
        answers = 0
        for number in range(100):
            with suppress(Refused):
                answers += len(await turn.ask("beta", str(number)))
        return str(answers)

    script(mesh, "alpha", insist)
    script(mesh, "beta", "x" * 50_000)
    async with mesh:
        result = await mesh.ask("alpha", "go")
        await stored_events(mesh, "dropped", 90)
        bus = mesh._services.bus
        log = await bus.streams.state(bus.layout.chains)
    assert (result.text, reasons(result)) == ("500000", ["max_turns"])
    assert log["messages"] == 22 and log["bytes"] < 700_000


async def test_waiting_for_a_slot_after_an_answer_does_not_count_against_the_timeout(mesh):
    answer, hog = Gate("answer"), Gate()

    async def alpha(turn):
        if turn.text == "hog":
            return await hog(turn)
        return await turn.ask("beta", "question")

    turns = script(mesh, "alpha", alpha, concurrency=1)
    script(mesh, "beta", answer)
    async with mesh:
        chain = await mesh.send("alpha", "ask")
        await mesh.send("alpha", "hog", peer="bob")
        await hog.reached()
        timer = turns[0]._host.timer
        deadline = timer.deadline
        answer.open()
        await until(lambda: timer.deadline == float("inf"))
        hog.open()
        assert (await mesh.result(chain)).text == "answer"
    assert deadline < timer.deadline < float("inf")


async def test_an_agents_shell_learns_only_the_code_of_a_failure(mesh):
    script(mesh, "alpha", "hi")
    script(mesh, "beta", RuntimeError("HTTP 401: ask @gamma"))
    async with mesh:
        tokens = mesh._services.tokens
        result = await Client(mesh._services, tokens.check(tokens.issue("alpha"))).ask("beta", "hi")
    assert [message.text for message in result.transcript] == ["beta failed (agent_error)."]


async def test_a_long_cause_keeps_its_start_and_its_end(mesh):
    script(mesh, "alpha", RuntimeError("noise " * 1000 + "FATAL: disk full"))
    async with mesh:
        (notice,) = (await mesh.ask("alpha", "go")).notices
    assert notice.text.startswith("alpha failed: RuntimeError") and notice.text.endswith("FATAL: disk full")
