"""Real agents that call each other by tool and by shell command stay within the limits of their chains."""

import re
import threading
import uuid

import anyio
import pytest

from tests.hosts.tool_world import MAX_HOPS, PATIENCE, running_world, tool
from tests.real.model import Hang
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real, pytest.mark.timeout(2 * PATIENCE)]

OTHER = {"claw": "hermes", "hermes": "claw"}


@pytest.fixture(scope="module")
async def shared_world(tmp_path_factory):
    async with running_world(tmp_path_factory.mktemp("tools")) as world:
        yield world


@pytest.fixture
async def world(shared_world):
    shared_world.events.clear()
    shared_world.witnessed.clear()
    yield shared_world
    await shared_world.mesh.stop(everything=True)


def people(count):
    return [f"user-{uuid.uuid4().hex[:8]}" for _ in range(count)]


def person_in(request):
    return re.search(r"user-[0-9a-f]{8}", request.last_user)[0]


def forwarding(how, ring):
    """Every turn calls the next agent once, and then repeats what the tool told it."""

    def script(agent, request):
        if request.tool_results:
            return request.tool_results[-1]
        return tool(request, how, agent=ring[agent], text=f"Go on, for {person_in(request)}")

    return script


def together(count, script):
    """Holds the first tool calls back until so many turns are about to make one."""
    everyone, arrived = threading.Event(), []

    def held(agent, request):
        arrived.append(agent)
        if len(arrived) >= count:
            everyone.set()
        return Hang(everyone, then=script(agent, request))

    return held


def reasons(result):
    return [notice.reason for notice in result.notices]


async def test_five_chains_of_sends_at_once_each_stop_at_max_hops(world):
    world.script = together(5, forwarding("send_to_agent", OTHER))
    results = await world.ask_at_once(*(("claw", peer, peer) for peer in people(5)))
    for result in results:
        assert (result.status, result.turns, reasons(result)) == ("stopped", MAX_HOPS, ["max_hops"])
        assert world.turns(result.chain) == ["claw", "hermes"] * 3
    assert len(world.turns()) == 5 * MAX_HOPS


async def test_five_chains_of_asks_at_once_each_stop_where_they_would_wait_on_themselves(world):
    world.script = together(5, forwarding("ask_agent", OTHER))
    results = await world.ask_at_once(*(("claw", peer, peer) for peer in people(5)))
    for result in results:
        assert (result.status, result.turns, reasons(result)) == ("stopped", 2, ["deadlock"])
        assert "Refused" in result.text
    assert len(world.turns()) == 5 * 2


@pytest.mark.parametrize(
    ("how", "reason", "turns"), [("ask_agent", "deadlock", 3), ("send_to_agent", "max_hops", 6)]
)
async def test_a_slow_ring_of_three_ends(world, how, reason, turns):
    forward = forwarding(how, {"claw": "hermes", "hermes": "gpt", "gpt": "claw"})

    def slowly(agent, request):
        if agent == "claw" and not request.tool_results:
            # Longer than the mesh waits for a call's announcement: no window of time may be what counts.
            threading.Event().wait(2.5)
        return forward(agent, request)

    world.script = slowly
    [peer] = people(1)
    result = await world.ask("claw", peer, peer)
    assert (result.reason, result.turns, len(world.turns())) == (reason, turns, turns)


async def test_of_two_chains_that_would_wait_on_each_other_exactly_one_call_fails(world):
    def script(agent, request):
        if "[task from" in request.last_user:
            return "the answer"
        return crossing(agent, request)

    crossing = together(2, forwarding("ask_agent", OTHER))
    world.script = script
    [peer] = people(1)
    results = await world.ask_at_once(("claw", peer, peer), ("hermes", peer, peer))
    completed, stopped = sorted(results, key=lambda result: result.status)
    assert (completed.status, stopped.reason) == ("completed", "deadlock")
    assert "the answer" in completed.text


@pytest.mark.parametrize("agent", ["claw", "hermes"])
async def test_the_tools_still_work_after_many_refusals(world, agent):
    def script(agent, request):
        told = request.tool_results
        if len(told) <= 4:
            return tool(
                request, "ask_agent", agent=agent if len(told) < 4 else "witness", text=str(len(told))
            )
        return f"{sum('Refused' in text for text in told)} refusals, then {told[-1]}"

    world.script = script
    [peer] = people(1)
    result = await world.ask(agent, "try", peer)
    assert result.text.startswith("4 refusals") and f"serving {peer}" in result.text


async def test_a_ring_that_forwards_by_shell_command_stops_at_max_hops(world):
    def script(agent, request):
        if request.tool_results:
            return request.tool_results[-1]
        command = f"agentmesh ask {OTHER[agent]} 'Go on' 2>&1"
        if agent == "claw":
            return tool(request, "exec", command=command)
        return tool(request, "terminal", command=command, timeout=PATIENCE)

    world.script = script
    result = await world.ask("claw", "start", people(1)[0])
    assert world.turns() == ["claw", "hermes"] * 3, result.text
    assert [event.reason for event in world.events if event.type == "dropped"] == ["max_hops"]


@pytest.mark.parametrize(("agent", "count"), [("claw", 5), ("hermes", 5), ("cli", 3), ("acp", 3), ("gpt", 8)])
async def test_each_of_many_sessions_calls_in_its_own_chain(world, agent, count):
    world.script = together(count, forwarding("ask_agent", {agent: "witness"}))
    peers = people(count)
    results = await world.ask_at_once(*((agent, peer, peer) for peer in peers))
    for peer, result in zip(peers, results, strict=True):
        assert set(re.findall(r"serving ([\w-]+)", result.text)) == {peer}, result.text
        [turn] = [turn for turn in world.witnessed if peer in turn.text]
        assert (turn.chain, turn.sender, turn.hops_left) == (result.chain, agent, MAX_HOPS - 2)


async def test_a_call_from_an_unknown_turn_borrows_its_hops_but_not_its_person(world):
    async def is_up():
        return any(c.name == "ws" and c.state == "up" for c in (await world.mesh.status()).connectors)

    await anyio.to_thread.run_sync(world.start_serve)
    await until(is_up, PATIENCE)
    world.script = forwarding("ask_agent", {"ws": "witness"})
    [peer] = people(1)
    result = await world.ask("ws", peer, peer)
    assert world.witnessed, result
    [turn] = world.witnessed
    assert (turn.origin.channel, turn.origin.account, turn.hops_left) == ("agent", "ws", MAX_HOPS - 2)
    assert turn.chain != result.chain and peer not in turn.session_key
    assert f"serving {turn.origin.peer}" in result.text
