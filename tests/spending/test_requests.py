"""Counting costs a mesh with no budget no request to NATS."""

import pytest

from agentmesh.testing import TestChannel
from tests.bus.mail.costs import no_janitor, requests_of
from tests.scripted import script
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def work(turn):
    for _ in range(3):
        await turn.spend(input_tokens=10, output_tokens=5, cost=0.01, model="small")
    return "@beta do it" if turn.text == "hand over" else "done"


@pytest.mark.parametrize(("way", "most"), [("ask", 4), ("chat", 11), ("hand over", 15)])
async def test_a_turn_that_reports_its_usage_makes_no_more_requests_for_that(mesh, way, most):
    async def is_quiet():
        bus = mesh._services.bus
        return not any([cursor.holder async for _, cursor in bus.mailboxes.cursors.items()])

    script(mesh, "alpha", work)
    script(mesh, "beta", work)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    counts = []
    with no_janitor():
        async with mesh:
            for number in range(1, 10):
                with requests_of(mesh) as requests:
                    if way == "chat":
                        await chat.say("hello", id=number)
                        await chat.wait_for(count=number)
                    else:
                        await mesh.ask("alpha", way)
                counts.append(len(requests))
                await until(is_quiet)
    # The least, since heartbeats and pulls come by the clock.
    assert min(counts) <= most
