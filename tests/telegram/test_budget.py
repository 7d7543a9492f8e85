import anyio
import pytest

from agentmesh_telegram.bot import new_budget
from tests.telegram.clock import FastClock

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock():
    clock = FastClock()
    clock.freeze()
    return clock


async def test_a_bot_makes_thirty_calls_a_second_in_all(clock):
    budget, called = new_budget(clock), []

    async def call(chat):
        async with budget.spend(chat):
            called.append(clock.now())

    async with anyio.create_task_group() as tasks:
        for chat in range(1, 41):
            tasks.start_soon(call, str(chat))
        await anyio.wait_all_tasks_blocked()
        clock.advance(1)
    assert [called.count(time) for time in sorted(set(called))] == [30, 10]


async def test_typing_leaves_most_of_a_groups_minute_to_answers(clock):
    budget, calls = new_budget(clock), 0
    for _ in range(29):
        if budget.has_spare("-1"):
            async with budget.spend("-1"):
                calls += 1
        clock.advance(2)
    assert calls == 8
