"""What happens when a node stops, a connector crashes, or the mail holds something that it shouldn't."""

import json
import time
from contextlib import asynccontextmanager

import anyio
import attrs
import pytest

from agentmesh import Kind, Origin, connect
from agentmesh.bus.mail.mailboxes import Owner, agent_mailbox
from agentmesh.bus.records.codec import encode
from agentmesh.connector import AgentConnector, ConnectorError, Unavailable
from agentmesh.envelope import MAX_TEXT_BYTES, Envelope
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, reasons, script, stored_events
from tests.servers import Server, recent_server
from tests.waiting import until

pytestmark = pytest.mark.anyio

SESSION = "agent:alpha:api:direct:local"
MAILBOX = agent_mailbox("alpha", SESSION)


def forged(**fields):
    request = Envelope(
        id="forged-1",
        chain="forged",
        kind=Kind.REQUEST,
        sender="x",
        recipient="alpha",
        text="go",
        origin=Origin(),
        time=time.time(),
        session=SESSION,
        hops_left=10,
        max_turns=25,
    )
    return attrs.evolve(request, **fields)


async def test_a_stopping_node_lets_a_turn_finish_and_hands_the_rest_back(make_mesh):
    first, second = make_mesh(shutdown_grace=60), make_mesh()
    gate = Gate("first")
    script(first, "alpha", gate)
    later = script(second, "alpha", "second")

    async def open_once_stopping(node):
        await until(lambda: not node.ready)
        gate.open()

    async with anyio.create_task_group() as tasks, first:
        chains = [await first.send("alpha", "hi") for _ in range(2)]
        await gate.reached()
        tasks.start_soon(open_once_stopping, first._node)
    async with second:
        assert [(await second.result(chain)).text for chain in chains] == ["first", "second"]
    assert [turn.attempt for turn in later] == [1]


@pytest.mark.parametrize(
    ("rerun", "text", "questions"),
    [
        (lambda turn: turn.ask("beta", "old"), "answer to old", ["old"]),
        (lambda turn: turn.ask("beta", "new"), "answer to new", ["old", "new"]),
        ("at once", "at once", ["old"]),
    ],
)
async def test_a_rerun_gets_the_stored_answer_only_for_the_same_call(make_mesh, rerun, text, questions):
    callee, first, second = make_mesh(), make_mesh(), make_mesh()
    gate = Gate()

    async def ask_then_hang(turn):
        await turn.ask("beta", "old")
        await gate(turn)

    beta = script(callee, "beta", lambda turn: f"answer to {turn.text}")
    turns = script(first, "alpha", ask_then_hang), script(second, "alpha", rerun)
    async with callee:
        async with first:
            chain = await first.send("alpha", "go")
            await gate.reached()
        async with second:
            result = await second.result(chain)
    assert [message.text for message in result.transcript if message.kind == "reply"] == [text]
    assert [turn.text for turn in beta] == questions
    assert [(turn.id, turn.attempt) for (turn,) in turns] == [(turns[0][0].id, 1), (turns[0][0].id, 2)]


async def test_an_outcome_that_was_stored_is_published_without_a_rerun(make_mesh, monkeypatch):
    first, second = make_mesh(), make_mesh()
    turns = script(first, "alpha", "@beta go")
    script(second, "alpha", lambda turn: f"{turn.kind}: {turn.text}")
    script(second, "beta", "answer")
    script(first, "beta", "answer")
    stored = anyio.Event()

    async def die_before_publishing(*_, **__):
        stored.set()
        await anyio.sleep_forever()

    monkeypatch.setattr("agentmesh.bus.mail.reader._TIME_TO_HAND_BACK", 0)
    async with first:
        monkeypatch.setattr(first._services.engine, "_dispatch", die_before_publishing)
        await first._services.bus.mailboxes.post(MAILBOX, forged())
        await stored.wait()
    async with second:
        assert (await second.result("forged")).text == "result: answer"
    assert len(turns) == 1


async def test_a_turn_cut_off_three_times_is_set_aside_and_can_be_retried(make_mesh):
    chain = None
    for _ in range(3):
        script(mesh := make_mesh(), "alpha", gate := Gate())
        async with mesh:
            chain = chain or await mesh.send("alpha", "poison", max_hops=2, max_turns=3, max_tokens=4)
            await gate.reached()
    turns = script(mesh := make_mesh(), "alpha", echo)
    async with mesh:
        result = await mesh.result(chain)
        assert (result.status, reasons(result), turns) == ("failed", ["cut_off"], [])
        (aside,) = await mesh.failed.list()
        again = await mesh.result(await mesh.failed.retry(aside.id))
        state = (await mesh._services.bus.chains.head(again.chain))[0].chain
        assert (again.text, state.max_hops, state.max_turns, state.budget.tokens) == ("poison", 2, 3, 4)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "undecodable"),
        (b"\xff not json", "undecodable"),
        (b"[" * 100_000, "undecodable"),
        (b'{"format": 1, "id": "x"}', "undecodable"),
        (b'{"format":1,"stored_as":"gone"}', "expired"),
        (encode(forged()).replace(b'"go"', b"[1]"), "undecodable"),
        (encode(forged(recipient="beta")), "undecodable"),
        (json.dumps(json.loads(encode(forged())) | {"format": 99}).encode(), "newer_format"),
        (forged(text="x" * (MAX_TEXT_BYTES + 1)), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_message_is_set_aside_and_the_mailbox_goes_on(mesh, data, reason):
    turns = script(mesh, "alpha", echo)
    async with mesh:
        bus = mesh._services.bus
        await bus.mailboxes.post_bytes(
            MAILBOX, data if isinstance(data, bytes) else await bus.files.pack(data), id="bad"
        )
        assert (await mesh.ask("alpha", "next")).text == "next"
        (aside,) = await mesh.failed.list()
        assert aside.reason == (await stored_events(mesh, "dropped"))[0].reason == reason
        await mesh.failed.discard(aside.id)
        assert (await mesh.failed.list(), len(turns)) == ([], 1)


@pytest.mark.parametrize(("hops", "ran"), [(10**6, 4), (0, 0), (-5, 0)])
async def test_a_forged_hop_count_is_held_to_the_receivers_limit(make_mesh, hops, ran):
    mesh = make_mesh(max_hops=4)
    for name, to in [("alpha", "beta"), ("beta", "gamma"), ("gamma", "alpha")]:
        script(mesh, name, f"@{to} pass it on")
    async with mesh:
        await mesh._services.bus.mailboxes.post(MAILBOX, forged(hops_left=hops, max_turns=10**6))
        result = await mesh.result("forged")
    assert (result.reason, result.turns) == ("max_hops", ran)


async def test_messages_for_an_absent_agent_wait_and_the_origin_is_told_once(make_mesh):
    front, back = make_mesh(), make_mesh()
    front.add("chat", channel := TestChannel())
    script(back, "alpha", echo)
    async with back:
        pass
    async with front:
        await channel.say("@alpha hi")
        await channel.wait_for()
        async with back:
            await channel.wait_for(count=2)
    assert [(message.reason, message.text[:15]) for message in channel.sent] == [
        ("agent_down", "alpha is down ("),
        (None, "@alpha hi"),
    ]


@pytest.mark.parametrize("agent_returns", [True, False])
async def test_a_message_that_expires_leaves_a_notice(make_mesh, nats_url, mesh_name, agent_returns):
    back, other = make_mesh(retention=0.2), make_mesh(retention=0.2)
    turns = script(back, "alpha", echo)
    async with back:
        pass
    async with connect(nats=nats_url, name=mesh_name) as client:
        chain = await client.send("alpha", "too late")
        assert (await client.result(chain, timeout=0.3)).status == "timeout"
        async with back if agent_returns else other:
            result = await client.result(chain)
            assert (await until(client.failed.list))[0].text == "too late"
    assert (result.status, result.reason, turns) == ("failed", "expired", [])


class Flaky(AgentConnector):
    def __init__(self, *errors):
        self.errors, self.starts, self.crash = list(errors), 0, None

    @asynccontextmanager
    async def running(self, context):
        self.starts += 1
        if self.errors:
            raise self.errors.pop(0)
        self.crash = anyio.Event()

        async def crash():
            await self.crash.wait()
            raise RuntimeError("crashed")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(crash)
            yield
            tasks.cancel_scope.cancel()

    async def take_turn(self, turn):
        if turn.text == "crash" and turn.attempt == 1:
            self.crash.set()
            await anyio.sleep_forever()
        return f"start {self.starts}, attempt {turn.attempt}"


async def test_a_crashed_connector_is_restarted_and_takes_nothing_else_down(mesh):
    mesh.add("alpha", Flaky(OSError("no route to host")))
    script(mesh, "beta", echo)
    async with mesh:
        assert (await mesh.ask("beta", "hi")).text == "hi"
        assert (await mesh.ask("alpha", "hi")).text == "start 2, attempt 1"
        assert (await mesh.ask("alpha", "crash")).text == "start 3, attempt 2"


async def test_an_error_that_cannot_heal_fails_turns_at_once_and_is_not_retried_soon(mesh):
    mesh.add("alpha", agent := Flaky(ConnectorError("The token is wrong.")))
    async with mesh:
        results = [await mesh.ask("alpha", "hi") for _ in range(3)]
        (status,) = (await mesh.status()).connectors
    assert {result.notices[0].text for result in results} == {"alpha failed: The token is wrong."}
    assert (agent.starts, status.state, status.problem) == (1, "down", "The token is wrong.")


async def test_an_unavailable_agent_uses_up_no_attempts(mesh):
    turns = script(mesh, "alpha", *[Unavailable("The gateway is away.")] * 4, "back")

    async def hurry():
        mesh._node.agents["alpha"].reader.wake()
        return len(turns) == 5

    async with mesh:
        chain = await mesh.send("alpha", "hi")
        await until(hurry)
        result = await mesh.result(chain)
    assert (result.status, result.turns, reasons(result)) == ("completed", 1, ["agent_down"])
    assert "The gateway is away" in result.notices[0].text and {turn.attempt for turn in turns} == {1}


async def test_mail_is_trimmed_once_dealt_with_and_not_before(mesh):
    script(mesh, "alpha", echo)
    script(mesh, "slow", gate := Gate())
    async with mesh:
        waiting = [await mesh.send("slow", "hi") for _ in range(3)]
        for _ in range(10):
            await mesh.ask("alpha", "hi")

        async def only_the_waiting_are_left():
            return (await mesh._services.bus.room()).messages == 3

        await until(only_the_waiting_are_left)
        gate.open()
        assert [(await mesh.result(chain)).text for chain in waiting] == ["done"] * 3


@pytest.mark.parametrize("server", ["system", pytest.param("recent", marks=pytest.mark.slow)])
async def test_trimming_leaves_the_locks_of_running_turns(make_mesh, tmp_path, server):
    with Server(tmp_path, program=recent_server() if server == "recent" else None) as nats:
        first, second = (make_mesh(nats=nats.settings()) for _ in range(2))
        script(first, "alpha", "one", gate := Gate())
        script(second, "alpha", "two")
        async with first:
            await first.ask("alpha", "hi", peer="bob")
            chain = await first.send("alpha", "hi")
            await gate.reached()
            await first._services.bus.mailboxes.trim(Owner("agent", "alpha"), 1)
            assert (await first._services.bus.room()).messages == 1
        async with second:
            assert (await second.result(chain, timeout=30)).text == "two"


async def test_a_deleted_consumer_is_made_again_and_nothing_runs_twice(mesh):
    turns = script(mesh, "alpha", "first", gate := Gate())
    async with mesh:
        await mesh.ask("alpha", "one")
        chains = [await mesh.send("alpha", text) for text in ("two", "three")]
        await gate.reached()
        bus = mesh._services.bus
        await bus.streams.api(f"CONSUMER.DELETE.{bus.layout.mail.name}.agent-alpha")
        gate.open()
        chains.append(await mesh.send("alpha", "four"))
        await mesh.result(chains[-1])
    assert [turn.text for turn in turns] == ["one", "two", "three", "four"]
