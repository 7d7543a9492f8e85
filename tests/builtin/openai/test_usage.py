from decimal import Decimal

import pytest

from agentmesh.builtin.openai.usage import figures
from tests.builtin.openai.provider import calls, fails, provider, says
from tests.real.model import Tokens
from tests.scripted import script

pytestmark = pytest.mark.anyio

SENT = {"prompt_tokens": 100, "completion_tokens": 10}
READ = {"input_tokens": 100, "output_tokens": 10}


@pytest.mark.parametrize(
    ("usage", "read"),
    [
        ({}, {}),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, {}),
        (SENT | {"prompt_tokens_details": None}, READ),
        (SENT | {"prompt_cache_hit_tokens": 60}, READ | {"cached_tokens": 60}),
        (SENT | {"total_tokens": 150}, READ | {"output_tokens": 50}),
        (SENT | {"cached_tokens": 900}, READ | {"input_tokens": 1000, "cached_tokens": 900}),
        (SENT | {"cost": 0.1}, READ | {"cost": Decimal("0.1")}),
        (SENT | {"cost": {"total_cost": 0.1}}, READ | {"cost": Decimal("0.1")}),
        (SENT | {"cost_in_usd_ticks": 10**9}, READ | {"cost": Decimal("0.1")}),
        (SENT | {"cost": 0.1, "is_byok": True}, READ),
    ],
)
def test_each_servers_figures_are_read_and_unknown_is_not_zero(usage, read):
    assert figures(usage) == read


@pytest.mark.parametrize("stream", [True, False])
async def test_each_request_of_a_tool_loop_counts_also_in_a_turn_that_fails(mesh, stream):
    calling = calls("list_agents", usage=Tokens(1000, 20, 300).on_the_wire() | {"cost": 0.25})
    answer = says("done", usage=Tokens(100, 2, 30).on_the_wire() | {"cost": 0.125})
    with provider(mesh, calling, calling, answer, calling, fails(400, "no"), keys={"stream": stream}):
        async with mesh:
            answered, failed = await mesh.ask("llm", "one"), await mesh.ask("llm", "two")
    usage = answered.usage
    assert (Tokens.of(usage), usage.cost, usage.unknown_turns) == ((2100, 42, 630), 0.625, 0)
    assert (failed.status, Tokens.of(failed.usage)) == ("failed", (1000, 20, 300))


async def test_a_budget_stops_a_tool_loop_but_not_an_answer_that_is_paid_for(mesh):
    other = script(mesh, "other", "four")
    answers = says("done", usage=SENT), calls("ask_agent", usage=SENT, agent="other", text="2 + 2")
    with provider(mesh, *answers) as requests:
        async with mesh:
            answered, stopped = [await mesh.ask("llm", "hi", max_tokens=most) for most in (50, 200)]
    assert (answered.text, stopped.status, stopped.reason) == ("done", "stopped", "max_tokens")
    assert (len(requests), len(other)) == (3, 1)


async def test_nonsense_counts_as_unknown_with_its_cause_and_the_answer_is_kept(mesh, caplog):
    wrong = [-1, "12", float("inf"), 10**20]
    with provider(mesh, *(says("done", usage=SENT | {"prompt_tokens": figure}) for figure in wrong)):
        async with mesh:
            results = [await mesh.ask("llm", "hi") for _ in wrong]
    assert {(it.text, it.usage.input_tokens, it.usage.unknown_turns) for it in results} == {("done", None, 1)}
    assert "counts as unknown: prompt_tokens is -1" in caplog.text


@pytest.mark.parametrize(
    ("parameters", "asked"), [({}, [True, False, False]), ({"stream_options": False}, [False, False])]
)
async def test_a_server_that_refuses_stream_options_is_asked_once(mesh, parameters, asked):
    def old(request):
        refusal = fails(400, "Validation error at #/stream_options: Extra inputs are not permitted")
        return refusal if "stream_options" in request else says("done")

    with provider(mesh, old, keys={"parameters": parameters}) as requests:
        async with mesh:
            assert [(await mesh.ask("llm", "hi")).text for _ in range(2)] == ["done", "done"]
    assert ["stream_options" in request for request in requests] == asked
