import threading

import anyio
import pytest

from agentmesh import Refused, connect
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, gather, reasons, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("size", [2, 3, 7, 50])
async def test_a_ring_runs_exactly_max_hops_turns(make_mesh, size):
    mesh = make_mesh(max_hops=6)
    turns = [script(mesh, f"a{n}", f"@a{(n + 1) % size} pass it on") for n in range(size)]
    async with mesh:
        result = await mesh.ask("a0", "go")
    assert (result.status, result.reason, result.turns, sum(map(len, turns))) == ("stopped", "max_hops", 6, 6)
    (notice,) = result.notices
    assert "max_hops = 6" in notice.text
    assert "pass it on" in notice.text + result.text


@pytest.mark.parametrize("nodes", [1, 2])
async def test_all_branches_together_run_exactly_max_turns(make_mesh, nodes):
    meshes = [make_mesh(max_hops=20) for _ in range(nodes)]
    names = ["a", "b", "c", "d"]
    turns = [
        script(meshes[n % nodes], name, "\n".join(f"@{other} go deeper" for other in names if other != name))
        for n, name in enumerate(names)
    ]
    async with meshes[0], meshes[-1] if nodes > 1 else anyio.create_task_group():
        await until(lambda: len(meshes[0].agents) == 4)
        result = await meshes[0].ask("a", "go")
    assert (result.reason, result.turns, sum(map(len, turns))) == ("max_turns", 25, 25)
    assert reasons(result) == ["max_turns"]


@pytest.mark.parametrize(
    ("tool", "reason", "turns"), [("ask_agent", "deadlock", 3), ("send_to_agent", "max_hops", 10)]
)
async def test_a_ring_of_tool_calls_ends(mesh, tool, reason, turns):
    def forward(to):
        return lambda turn: turn.tools.call(tool, {"agent": to, "text": "pass it on"})

    for name, to in ("ab", "bc", "ca"):
        script(mesh, name, forward(to))
    async with mesh:
        result = await mesh.ask("a", "go")
    assert (result.status, result.reason, result.turns) == ("stopped", reason, turns)


async def test_mesh_ask_inside_a_handler_joins_the_chain(make_mesh):
    mesh = make_mesh(max_hops=4)

    def forward(to):
        async def handler(turn):
            inner = await mesh.ask(to, "on", peer="somebody else")
            return inner.text or inner.reason

        return handler

    turns = [script(mesh, f"a{n}", forward(f"a{n + 1}")) for n in range(6)]
    async with mesh:
        result = await mesh.ask("a0", "go", peer="ann")
    assert (result.text, result.turns) == ("max_hops", 4)
    assert {(turn.chain, turn.origin.peer) for some in turns for turn in some} == {(result.chain, "ann")}


@pytest.mark.parametrize("nodes", [1, 2])
async def test_exactly_one_call_of_a_cycle_across_chains_fails(make_mesh, nodes):
    meshes = [make_mesh() for _ in range(nodes)]
    both_running = Gate()

    def ask(other):
        async def handler(turn):
            if turn.kind == "task":
                return "answer"
            await both_running(turn)
            try:
                return await turn.ask(other, "question")
            except Refused as refusal:
                return refusal.reason

        return handler

    script(meshes[0], "alpha", ask("beta"))
    script(meshes[-1], "beta", ask("alpha"))
    async with meshes[0], meshes[-1] if nodes > 1 else anyio.create_task_group():
        chains = [await meshes[0].send(agent, "go") for agent in ("alpha", "beta")]
        await both_running.reached(2)
        both_running.open()
        results = [await meshes[0].result(chain) for chain in chains]
    assert sorted((r.text, r.status) for r in results) == [("answer", "completed"), ("deadlock", "stopped")]


async def test_a_cycle_between_two_people_is_seen_where_they_share_a_session(make_mesh):
    mesh = make_mesh(session="main")
    both_running = Gate()

    def ask(other):
        async def handler(turn):
            if turn.kind == "task":
                return "answer"
            await both_running(turn)
            return await turn.ask(other, "question")

        return handler

    script(mesh, "alpha", ask("beta"))
    script(mesh, "beta", ask("alpha"))
    async with mesh:
        chains = [await mesh.send("alpha", "go", peer="ann"), await mesh.send("beta", "go", peer="bob")]
        await both_running.reached(2)
        both_running.open()
        results = [await mesh.result(chain) for chain in chains]
    assert sorted(reasons(result) for result in results) == [[], ["deadlock"]]


async def test_a_task_sent_back_to_a_blocked_caller_is_a_deadlock_too(mesh):
    script(mesh, "alpha", lambda turn: turn.ask("beta", "question"))
    script(mesh, "beta", lambda turn: turn.send("alpha", "what do you mean?"))
    async with mesh:
        result = await mesh.ask("alpha", "go", timeout=30)
    assert (result.status, reasons(result)) == ("stopped", ["deadlock"])


async def test_asking_oneself_is_a_deadlock(mesh):
    script(mesh, "alpha", lambda turn: turn.ask("alpha", "question"))
    async with mesh:
        assert (await mesh.ask("alpha", "go")).reason == "deadlock"


async def test_a_turn_that_waits_holds_no_slot(mesh):
    working = {"alpha": 0, "beta": 0}

    async def work(name):
        working[name] += 1
        await anyio.sleep(0.01)
        at_once, working[name] = working[name], working[name] - 1
        return at_once

    def ask(other):
        async def handler(turn):
            before = await work(turn.agent)
            answer = await turn.ask(other, "question") if turn.kind == "request" else "1"
            return str(max(before, int(answer), await work(turn.agent)))

        return handler

    script(mesh, "alpha", ask("beta"), concurrency=1)
    script(mesh, "beta", ask("alpha"), concurrency=1)
    async with mesh:
        results = await gather(*(mesh.ask(["alpha", "beta"][n % 2], "go", peer=n) for n in range(8)))
    assert [(result.status, result.text) for result in results] == [("completed", "1")] * 8


async def test_stop_cancels_running_turns_and_drops_waiting_ones(mesh):
    script(mesh, "alpha", lambda turn: "fine" if turn.text == "again" else "@beta your go")
    beta = script(mesh, "beta", "@alpha your go", gate := Gate())
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    async with mesh:
        looping = await channel.say("loop")
        await gate.reached()
        waiting = await channel.say("@beta are you there?")
        bobs = await channel.say("@beta hello", peer="bob")
        await gate.reached(2)
        await channel.say("/stop")
        results = [await mesh.result(chain) for chain in (looping, waiting)]
        assert [(r.status, r.reason, r.turns) for r in results] == [
            ("stopped", "cancelled", n) for n in (4, 0)
        ]
        await until(lambda: gate.cancelled == 1)
        assert (await mesh.result(await channel.say("again"))).text == "fine"
        gate.open()
        assert (await mesh.result(bobs)).text == "done"
        assert {event.reason for event in await stored_events(mesh, "dropped", 2)} == {"cancelled"}
    assert "are you there" not in "".join(turn.text for turn in beta)


@pytest.mark.parametrize("how", ["chain", "conversation", "everything"])
async def test_a_chain_that_has_no_record_yet_can_be_stopped_from_elsewhere(make_mesh, how):
    mesh, other = make_mesh(), make_mesh()
    turns = script(mesh, "alpha", gate := Gate())

    async def stop():
        await gate.reached()
        return await other.stop(turns[0].chain if how == "chain" else None, everything=how == "everything")

    async with mesh, other:
        result, stopped = await gather(mesh.ask("alpha", "go"), stop())
        await until(lambda: gate.cancelled)
        assert await other.stop(result.chain) == 0
    assert (stopped, result.reason, result.turns) == (1, "cancelled", 1)


async def test_the_answer_of_a_stopped_plain_function_is_discarded(mesh):
    entered, release, left = threading.Event(), threading.Event(), threading.Event()

    @mesh.agent("alpha")
    def alpha(turn):
        entered.set()
        release.wait(30)
        left.set()
        return "too late"

    async with mesh:
        chain = await mesh.send("alpha", "go")
        await until(entered.is_set)
        await mesh.stop(chain)
        stopped = await mesh.result(chain)
        release.set()
        await until(left.is_set)
        assert await mesh.result(chain) == stopped
    assert (stopped.reason, stopped.text) == ("cancelled", "")


async def test_an_abandoned_ask_cancels_its_callee_at_any_depth(mesh):
    async def impatient(turn):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(turn.ask, "beta", "question")
            await gate.reached()
            tasks.cancel_scope.cancel()
        await until(lambda: gate.cancelled)
        return "never mind"

    script(mesh, "alpha", impatient)
    script(mesh, "beta", lambda turn: turn.ask("gamma", "question"))
    script(mesh, "gamma", gate := Gate())
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert (result.status, result.text, result.turns) == ("completed", "never mind", 3)


async def test_a_blocking_ask_returns_the_reply_whole(mesh):
    async def ask_twice(turn):
        return repr([await turn.ask("beta", "one"), await turn.ask("beta", "two")]).replace("@", "at ")

    script(mesh, "alpha", ask_twice)
    script(mesh, "beta", "ask @gamma", "NO_REPLY")
    gamma = script(mesh, "gamma", "hello")
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert (result.text, gamma, result.notices) == ("['ask at gamma', '']", [], ())


async def test_a_plain_function_calls_without_await(mesh):
    mesh.agent("alpha")(lambda turn: turn.ask("beta", "question").upper())
    script(mesh, "beta", echo)
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text == "QUESTION"


async def test_an_outside_bot_inherits_what_the_last_chain_had_left(make_mesh):
    mesh = make_mesh(max_hops=4)
    alpha = script(mesh, "alpha", "your turn")
    mesh.add("chat", channel := TestChannel(groups=["g"]), agent="alpha")

    async def say(text="@alpha hi", **fields):
        chain = await channel.say(text, group="g", **fields)
        return chain and (await mesh.result(chain)).status

    async with mesh:
        assert await say("a mere reply", peer="bot", bot=True, replied_agent="alpha") is None
        outcomes = [await say(peer="bot", bot=True) for _ in range(7)]
        assert outcomes == [*["completed"] * 4, "stopped", None, None]
        assert [await say(), await say(peer="bot", bot=True)] == ["completed", "completed"]
        await channel.wait_for(count=7)
    assert [turn.hops_left for turn in alpha] == [3, 2, 1, 0, 3, 2]
    assert [message.reason for message in channel.sent if message.kind == "notice"] == ["max_hops"]


async def test_an_outside_bot_that_floods_gets_no_more_turns_than_one_that_waits(make_mesh):
    mesh = make_mesh(max_hops=4)
    alpha = script(mesh, "alpha", "your turn")
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    async with mesh:
        chains = await gather(*(channel.say("hi", peer="bot", bot=True) for _ in range(20)))
        await gather(*(mesh.result(chain) for chain in chains if chain))
    assert len(alpha) == 4


async def test_an_outside_bot_starts_afresh_after_the_cooldown(make_mesh):
    mesh = make_mesh(max_hops=1, cooldown=0.3)
    alpha = script(mesh, "alpha", "your turn")
    mesh.add("chat", channel := TestChannel(), agent="alpha")

    async def gets_a_second_turn():
        await channel.say("hi", peer="bot", bot=True)
        return len(alpha) >= 2

    async with mesh:
        assert await until(gets_a_second_turn)


async def test_a_stopped_message_with_no_record_never_starts(mesh):
    turns = script(mesh, "alpha", gate := Gate(), echo)
    async with mesh:
        await mesh.send("alpha", "first")
        await gate.reached()
        await mesh.ask("alpha", "given up", timeout=0, stop_if_abandoned=True)
        gate.open()
        await mesh.ask("alpha", "last")
    assert [turn.text for turn in turns] == ["first", "last"]


async def test_nor_does_one_that_was_stopped_while_its_agent_was_away(make_mesh, nats_url, mesh_name):
    turns = script(mesh := make_mesh(), "alpha", echo)
    async with mesh:
        pass
    async with connect(nats=nats_url, name=mesh_name) as client:
        await client.ask("alpha", "given up", timeout=0, stop_if_abandoned=True)
    async with mesh:
        await mesh.ask("alpha", "last")
    assert [turn.text for turn in turns] == ["last"]
