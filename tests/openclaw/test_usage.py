"""The mesh counts what the model served. test_recovery.py has the same for runs that are found again."""

import pytest

from tests.openclaw import trials
from tests.openclaw.harness import PATIENCE, REAL, answer, claw, mesh_with
from tests.real.model import Fail, Tokens

pytestmark = [pytest.mark.anyio, *REAL]


async def test_each_kind_of_turn_is_counted_exactly(gateway, model):
    await trials.count_each_kind_of_turn(claw(gateway, agent="priced"), model)


async def test_a_budget_ends_a_loop_of_tools(gateway, model):
    await trials.end_a_loop_of_tools_by_its_budget(claw(gateway, agent="priced"), model)


async def test_a_compaction_is_counted_and_a_model_with_no_price_has_no_cost(gateway, model):
    overflows = [Fail(400, "context_length_exceeded: This model's maximum context length is 8192 tokens.")]
    async with mesh_with(claw(gateway)) as mesh:
        model.script = lambda request: "noted"
        for word in ("apple ", "pear "):
            await answer(mesh, word * 20_000)
        model.requests.clear()
        model.script = lambda request: overflows.pop() if overflows else "done"
        result = await mesh.ask("claw", "Go on", timeout=PATIENCE)
    assert result.text == "done"
    _overflow, *summaries, _answer = model.requests
    assert summaries and all(request.served for request in summaries)
    assert Tokens.of(result.usage) == model.tally()
    assert (result.usage.cost, result.usage.unknown_turns) == (None, 1)
