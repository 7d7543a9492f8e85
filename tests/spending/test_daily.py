"""Daily budgets, of an agent and of each person in a channel."""

import time
from types import SimpleNamespace

import pytest

from agentmesh.testing import TestChannel
from tests.scripted import Gate, gather, script
from tests.spending.test_budgets import costing

pytestmark = pytest.mark.anyio


def is_warning(message):
    return "80%" in message.text


@pytest.fixture
def clock(monkeypatch):
    """Moves the accounts' time on."""
    clock = SimpleNamespace(ahead=0)
    monkeypatch.setattr(
        "agentmesh.spending.daily.time", SimpleNamespace(time=lambda: time.time() + clock.ahead)
    )
    monkeypatch.setattr("agentmesh.node.janitor._TIDY_EVERY", 0)
    return clock


async def test_a_person_is_warned_once_stopped_and_told_when_it_frees_up(mesh, clock):
    script(mesh, "alpha", lambda turn: turn.ask("beta", "work"))
    turns = script(mesh, "beta", costing("done", cost=0.1))
    mesh.add("chat", chat := TestChannel(), agent="alpha", daily_cost=1, mirror=False)

    async def ask(**who):
        return await mesh.result(await chat.say("@alpha go", **who))

    async with mesh:
        results = [await ask() for _ in range(5)]
        clock.ahead = 3 * 3600
        results += [await ask(group="g") for _ in range(6)]
        assert [result.reason for result in results] == [None] * 9 + ["daily_budget"] * 2
        assert [any(map(is_warning, result.notices)) for result in results].index(True) == 7
        assert (results[-1].status, results[-1].turns, len(turns)) == ("stopped", 0, 10)
        assert (
            "Your daily budget (daily_cost = 1.00) is used up. It frees up in 2"
            in results[-1].notices[0].text
        )
        assert (await ask(peer="bob")).status == (await mesh.ask("alpha", "go")).status == "completed"

        await chat.say("/continue", group="g")
        await chat.wait_for(lambda message: message.reason == "daily_budget", 3)
        clock.ahead = 24 * 3600 + 60
        await mesh._node._janitor.round()
        await chat.wait_for(lambda message: message.text == "Your daily budget has room again.")
        await chat.say("/continue", group="g")
        await chat.wait_for(lambda message: message.text == "done", 11)
    assert len([message for message in chat.sent if is_warning(message)]) == 1


async def test_an_agents_budget_holds_over_a_restart_and_spares_other_agents(make_mesh):
    reasons = []
    for _ in range(2):
        script(
            mesh := make_mesh(), "alpha", costing("done", input_tokens=30, output_tokens=10), daily_tokens=100
        )
        script(mesh, "beta", costing("done", input_tokens=1000))
        async with mesh:
            reasons += [(await mesh.ask("alpha", "go", peer=peer)).reason for peer in ("ann", "bob")]
            assert (await mesh.ask("beta", "go")).status == "completed"
    assert reasons == [None, None, "daily_budget", "daily_budget"]


async def test_fifty_chains_on_two_nodes_overshoot_by_one_report_of_each_running_turn(make_mesh):
    reports, gate, concurrency = [], Gate(), 4

    async def work(turn):
        await gate(turn)
        for _ in range(3):
            reports.append(turn.id)
            await turn.spend(cost=0.1)
        return "done"

    one, two = make_mesh(), make_mesh()
    for mesh in (one, two):
        script(mesh, "alpha", work, daily_cost=5, concurrency=concurrency)
    async with one, two:
        chains = await gather(*(one.send("alpha", "go", peer=peer) for peer in range(50)))
        await gate.reached(concurrency)
        gate.open()
        results = [await one.result(chain) for chain in chains]
    assert 50 <= len(reports) < 50 + 2 * concurrency
    assert sum(round((result.usage.cost or 0) * 10) for result in results) == len(reports)
    assert {result.reason for result in results} == {None, "daily_budget"}


@pytest.mark.parametrize("of", ["agent", "channel"])
async def test_a_person_is_told_when_the_owner_raises_the_budget(make_mesh, clock, of):
    for limit in (1, 5):
        budget = {of: {"daily_cost": limit}}
        script(mesh := make_mesh(), "alpha", costing("done", cost=2), **budget.get("agent", {}))
        mesh.add("chat", chat := TestChannel(), agent="alpha", **budget.get("channel", {}))
        async with mesh:
            if limit == 1:
                assert (await mesh.result(await chat.say("go"))).reason == "daily_budget"
            else:
                await mesh._node._janitor.round()
                await chat.wait_for(lambda message: message.text.endswith("daily budget has room again."))
