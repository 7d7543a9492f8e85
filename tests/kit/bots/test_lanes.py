import logging
from functools import partial

import anyio
import pytest

from agentmesh.connector import BusError
from agentmesh.kit.bots.lanes import MAX_WAITING, Lanes
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio


@pytest.fixture
async def lanes():
    async with anyio.create_task_group() as tasks:
        yield Lanes(tasks, SteppingClock(), logging.getLogger("test"))
        tasks.cancel_scope.cancel()


async def note(done, what):
    done.append(what)


async def test_a_chat_waits_only_for_itself_and_a_mark_for_all_before_it(lanes):
    done, first, second = [], anyio.Event(), anyio.Event()
    await lanes.add("a", first.wait)
    await lanes.add("a", partial(note, done, "a"))
    lanes.mark(partial(note, done, "mark 1"))
    await lanes.add("b", partial(note, done, "b"))
    lanes.mark(partial(note, done, "mark 2"))
    await lanes.add("c", second.wait)
    lanes.mark(partial(note, done, "mark 3"))
    for event, more in ((anyio.Event(), ["b"]), (first, ["a", "mark 2"]), (second, ["mark 3"])):
        event.set()
        await anyio.wait_all_tasks_blocked()
        assert done == more
        done.clear()


async def test_a_job_is_repeated_until_it_is_stored_and_skipped_if_malformed(lanes, caplog):
    done, errors = [], [BusError("away"), BusError("away"), KeyError("text")]

    async def fail():
        raise errors.pop(0)

    await lanes.add("a", fail)
    await lanes.add("a", partial(note, done, "next"))
    await anyio.wait_all_tasks_blocked()
    assert (errors, done) == ([], ["next"]) and "malformed (KeyError)" in caplog.text


async def test_the_reader_waits_when_the_lanes_are_full(lanes):
    held = anyio.Event()
    for _ in range(MAX_WAITING):
        await lanes.add("a", held.wait)
    with anyio.move_on_after(0.05) as scope:
        await lanes.add("b", held.wait)
    assert scope.cancelled_caught
    held.set()
    await lanes.add("b", held.wait)
