"""Handlers and callers that do what they shouldn't harm only themselves."""

import argparse
import asyncio
import sys
import threading
from contextlib import suppress

import anyio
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
        running = turns[0]._host
        answer.open()
        await until(lambda: not running._own_waits)
        assert running.clock.left == float("inf")
        hog.open()
        assert (await mesh.result(chain)).text == "answer"
    assert running.clock.left < float("inf")


async def exits():
    argparse.ArgumentParser().parse_args(["--unknown"])


async def in_a_task(turn):
    await asyncio.create_task(exits())


async def in_a_forgotten_task(turn):
    forgotten = asyncio.ensure_future(exits())
    forgotten.add_done_callback(asyncio.Task.exception)
    await asyncio.Event().wait()


async def in_a_task_group(turn):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(exits)


async def in_a_thread_of_a_task(turn):
    await asyncio.gather(asyncio.to_thread(sys.exit, 2))


@pytest.mark.parametrize("handler", [in_a_task, in_a_forgotten_task, in_a_task_group, in_a_thread_of_a_task])
async def test_an_exit_in_a_handlers_own_task_fails_only_that_turn(mesh, handler):
    script(mesh, "alpha", handler, "fine")
    async with mesh:
        result = await mesh.ask("alpha", "go", timeout=30)
        assert (result.reason, result.notices[0].text) == ("agent_error", "alpha failed: SystemExit: 2")
        assert (await mesh.ask("alpha", "go", timeout=30)).text == "fine"


@pytest.mark.parametrize("how", ["timeout", "stop"])
async def test_a_handler_that_swallows_its_cancellation_is_left_behind(mesh, how):
    release, ended, refusals = asyncio.Event(), [], []

    async def stubborn(turn):
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()
        with anyio.CancelScope(shield=True):
            try:
                await turn.send("beta", "late")
            except Refused as refusal:
                refusals.append(refusal.reason)
        ended.append(turn)
        return "too late"

    turns = script(mesh, "alpha", stubborn, "next", timeout=1 if how == "timeout" else 600)
    script(mesh, "beta", echo)
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await until(lambda: turns)
        if how == "stop":
            await mesh.stop(chain)
        result = await mesh.result(chain, timeout=30)
        assert (await mesh.ask("alpha", "again", timeout=30)).text == "next"
        release.set()
        await until(lambda: ended)
        assert await mesh.result(chain) == result
    reason = "turn_timeout" if how == "timeout" else "cancelled"
    assert (result.reason, result.text, refusals) == (reason, "", ["cancelled"])


@pytest.mark.parametrize("asker", ["turn", "client"])
async def test_an_ask_that_asyncio_cancels_at_any_moment_leaves_no_callee_running(mesh, asker):
    """Counted in rounds of the loop, so that every await of the ask is hit, however slow the machine."""
    moments = [*range(12), *range(12, 120, 9), None]

    async def give_up(ask, rounds):
        entered, asking = gate.entered, asyncio.ensure_future(ask)
        if rounds is None:
            await gate.reached(entered + 1)
        for _ in range(rounds or 0):
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled()

    async def impatient(turn):
        await give_up(turn.ask("beta", "hang"), moments[int(turn.text)])
        # It is behind the other in beta's session, so it is answered only once that has gone.
        return await turn.ask("beta", "free?")

    gate = Gate()
    script(mesh, "alpha", impatient)
    script(mesh, "beta", lambda turn: gate(turn) if turn.text == "hang" else "free")
    async with mesh:
        for number, rounds in enumerate(moments):
            if asker == "client":
                await give_up(mesh.ask("beta", "hang", stop_if_abandoned=True), rounds)
            agent = "alpha" if asker == "turn" else "beta"
            assert (await mesh.ask(agent, str(number), timeout=30)).text == "free"
    assert gate.entered == gate.cancelled > 0


@pytest.mark.slow
async def test_a_reply_of_50_mb_arrives_whole_as_files(mesh):
    text = "春" * 17_500_000
    script(mesh, "alpha", text)
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert result.status == "completed" and "these 2 files have it whole" in result.text
    assert "".join(file.data.decode() for file in result.attachments) == text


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
