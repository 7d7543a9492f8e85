import re

import anyio
import pytest

from agentmesh.serve.mcp import waits
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Work:
    def __init__(self):
        self.answer, self.ended = anyio.Event(), False

    async def __call__(self):
        try:
            await self.answer.wait()
            return "42"
        finally:
            self.ended = True


@pytest.fixture
async def calls():
    async with anyio.create_task_group() as tasks:
        yield waits.Waits(tasks)
        tasks.cancel_scope.cancel()


async def ticket_for(calls, work):
    return re.search(r'ticket "(\w+)"', await calls.begin("ann", work, 0.01))[1]


async def test_an_answer_between_two_waits_is_kept_for_its_caller_alone_and_given_once(calls):
    ticket = await ticket_for(calls, work := Work())
    assert ticket in await calls.resume("ann", ticket, 0.01)
    work.answer.set()
    await until(lambda: work.ended)
    assert (await calls.resume("bob", ticket, 30)).startswith("Refused")
    assert await calls.resume("ann", ticket, 30) == "42"
    await anyio.wait_all_tasks_blocked()
    assert (await calls.resume("ann", ticket, 30)).startswith("Refused")


async def test_a_cancelled_wait_cancels_the_call(calls):
    ticket = await ticket_for(calls, work := Work())
    with anyio.move_on_after(0.01):
        await calls.resume("ann", ticket, 30)
    await until(lambda: work.ended)


async def test_a_call_that_nobody_comes_back_for_is_cancelled(calls, monkeypatch):
    monkeypatch.setattr(waits, "_GRACE", 0.5)
    ticket = await ticket_for(calls, work := Work())
    await until(lambda: work.ended)
    assert (await calls.resume("ann", ticket, 30)).startswith("Refused")
