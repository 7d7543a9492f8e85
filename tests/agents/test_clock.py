"""A turn's time. The clock is the test's own, so that no test depends on how fast the machine is."""

from types import SimpleNamespace

import pytest

from agentmesh.settings import AgentOptions
from agentmesh.testing import TestChannel
from tests.scripted import Gate, reasons, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def spend(monkeypatch):
    """Lets so many minutes pass for a turn, and has it look at its clock."""
    time = SimpleNamespace(now=1000.0, monotonic=lambda: time.now)
    monkeypatch.setattr("agentmesh.agents.clock.time", time)

    async def spend(turn, minutes):
        time.now += 60 * minutes
        changed = turn._host._changed
        changed.set()
        await until(lambda: turn._host.ended or not changed._is_set)

    return spend


@pytest.mark.parametrize(
    ("options", "pause", "lasts", "limit"),
    [
        ({}, 9, 13, "its timeout of 2h"),
        ({}, 11, 0, "idle_timeout of 10m"),
        ({"idle_timeout": "15m"}, 11, 10, "its timeout of 2h"),
        ({"timeout": "20m"}, 9, 2, "its timeout of 20m"),
        ({"timeout": "2h"}, 50, 2, "its timeout of 2h"),
        ({"timeout": "2h", "idle_timeout": "5m"}, 9, 0, "idle_timeout of 5m"),
    ],
)
async def test_a_turn_lasts_while_it_shows_work_up_to_its_limit(mesh, spend, options, pause, lasts, limit):
    steps = []

    async def steady(turn):
        for step in range(100):
            await spend(turn, pause)
            steps.append(step)
            await turn.progress("", kind="tool")

    script(mesh, "alpha", steady, **options)
    async with mesh:
        result = await mesh.ask("alpha", "go", timeout=60)
    assert (len(steps), result.reason) == (lasts, "turn_timeout") and limit in result.notices[0].text


@pytest.mark.parametrize("awaited", ["agent", "agent, from outside", "person"])
async def test_no_clock_runs_while_a_turn_waits(mesh, spend, awaited):
    async def patient(turn):
        if awaited == "person":
            answer = await turn.approve("May I?")
        elif awaited == "agent":
            answer = await turn.ask("beta", "slowly")
        else:
            arguments = {"agent": "beta", "text": "slowly"}
            answer = await chat._inbox.call_tool(turn.tools.token, "ask_agent", arguments)
        await spend(turn, 4)
        return f"got {answer}"

    async def slowly(_):
        await until(lambda: turns[0]._host.clock.left == float("inf"))
        await spend(turns[0], 60)
        return awaited == "person" or "True"

    turns = script(mesh, "alpha", patient, timeout="5m")
    script(mesh, "beta", slowly, timeout="2h")
    mesh.add("chat", chat := TestChannel())
    async with mesh:
        result = await mesh.ask("alpha", "go", on_approval=slowly, timeout=60)
    assert (result.status, result.text) == ("completed", "got True")


@pytest.mark.parametrize("end", ["turn_timeout", "cancelled"])
async def test_partial_text_reaches_the_origin_from_any_depth_and_node(make_mesh, spend, end):
    mesh, other, gate = make_mesh(), make_mesh(), Gate()

    async def write(turn):
        await turn.progress("Chapter 1")
        await turn.progress("Chapter 1. It was dark, @lead")
        await gate(turn)

    script(mesh, "lead", "@writer write")
    writer = script(other, "writer", write)
    mesh.add("chat", chat := TestChannel(), agent="lead", mirror=False)
    async with mesh, other:
        await until(lambda: len(mesh.agents) == 2)
        chain = await chat.say("go")
        await gate.reached()
        await (chat.say("/stop") if end == "cancelled" else spend(writer[0], 11))
        result = await mesh.result(chain)
        (shown,) = await chat.wait_for(count=1)
    assert (reasons(result), result.text, shown.text) == ([end], "", result.notices[0].text)
    assert shown.text.endswith("\n\nUnfinished, from writer:\nChapter 1. It was dark, @lead")


def test_a_connector_still_reads_a_number_as_its_timeout():
    assert (AgentOptions().timeout, AgentOptions(timeout="90s").timeout) == (7200, 90)
