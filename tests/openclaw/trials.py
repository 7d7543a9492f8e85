"""What both protocols must do with usage and with a person's corrections. The agent's model is rig/priced."""

from functools import partial

import pytest

import agentmesh
from agentmesh.testing import TestChannel
from tests.openclaw.harness import PATIENCE, mesh_with, tool_call
from tests.real.model import Fail, Hang, Tokens
from tests.real.openclaw import PRICE
from tests.waiting import until


def cost_of(tokens):
    fresh = tokens.input_tokens - tokens.cached_tokens
    parts = {"input": fresh, "cacheRead": tokens.cached_tokens, "output": tokens.output_tokens}
    return pytest.approx(sum(PRICE[name] * count for name, count in parts.items()) / 10**6, abs=1e-9)


def after_tools(count, then):
    return lambda request: then if len(request.tool_results) >= count else a_step(request)


def a_step(request):
    return tool_call(request, "read", path=f"page-{len(request.tool_results)}.txt")


async def count_each_kind_of_turn(connector, model):
    """All in one session, so that a running total or an earlier turn's rows would show."""
    turns = [
        (0, "hi", "completed"),
        (2, "read", "completed"),
        (1, Fail(), "failed"),
        (1, Hang(), "stopped"),
    ]
    mesh, events = agentmesh.Mesh(), []
    mesh.add("claw", connector)
    mesh.on_event(events.append)

    def end_of(chain):
        return next((event for event in events if (event.type, event.chain) == ("turn_ended", chain)), None)

    async with mesh:
        for tools, ending, status in [*turns, turns[0]]:
            model.requests.clear()
            model.script = after_tools(tools, ending)
            chain = await mesh.send("claw", "Go")
            if status == "stopped":
                await until(lambda: len(model.requests) == 2, PATIENCE)
                await mesh.stop(chain)
            result = await mesh.result(chain, timeout=PATIENCE)
            assert result.status == status
            usage, served = result.usage, model.tally()
            if status == "stopped":
                # A result is fixed at the stop. The turn's last event has what was read after it.
                ended = await until(partial(end_of, chain), PATIENCE)
                usage = ended.spent["priced"].usage(turns=1)
            assert (Tokens.of(usage), usage.cost) == (served, cost_of(served)), status


async def end_a_loop_of_tools_by_its_budget(connector, model):
    model.script = lambda request: a_step(request) if sum(model.tally()[:2]) < 3000 else Hang()
    async with mesh_with(connector) as mesh:
        result = await mesh.ask("claw", "Go", max_tokens=3000, timeout=PATIENCE)
        assert (result.status, result.reason) == ("stopped", "max_tokens")
        assert Tokens.of(result.usage) == model.tally()
        model.script = lambda request: "free"
        assert (await mesh.ask("claw", "Are you free?", timeout=PATIENCE)).text == "free"


async def steer_a_running_turn(connector, model):
    corrected = "The poem is about owls."
    model.script = lambda request: (
        corrected if "make it owls" in request.last_user else after_tools(1, Hang())(request)
    )
    mesh, chat = agentmesh.Mesh(), TestChannel()
    mesh.add("claw", connector)
    mesh.add("chat", chat, agent="claw")
    async with mesh:
        chain = await chat.say("Write a poem about cats")
        await until(lambda: len(model.requests) == 2, PATIENCE)
        assert await chat.say("/steer make it owls") is None
        result = await mesh.result(chain, timeout=PATIENCE)
        await until(lambda: corrected in [message.text for message in chat.sent])
    assert (result.status, result.text, len(model.requests)) == ("completed", corrected, 3)
    last = model.requests[-1]
    assert "about cats" in last.last_user
    assert any(message["role"] == "tool" for message in last.messages), "Its work so far is lost."
    assert Tokens.of(result.usage) == model.tally()
