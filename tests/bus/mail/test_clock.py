"""A node's wall clock jumps by an hour, and the server's does not."""

import time

import pytest

from agentmesh.testing import TestChannel
from tests.bus.mail.test_absent_users import Visited
from tests.scripted import Gate, script
from tests.stored.scene import count_turns
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def jump(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


@pytest.mark.parametrize("seconds", [3600, -3600])
async def test_work_under_way_runs_once_and_in_order(on_each_server, jump, seconds):
    turns = script(mesh := on_each_server(), "alpha", gate := Gate(), count_turns, idle_reset="2h")
    mesh.add("chat", channel := Visited(), agent="alpha")
    async with mesh:
        chains = [await channel.say(text) for text in ("one", "two")]
        await gate.reached()
        jump(seconds)
        await mesh._node._janitor.round()
        chains.append(await channel.say("three"))
        gate.open()
        assert [(await mesh.result(chain, timeout=30)).status for chain in chains] == ["completed"] * 3
        await until(lambda: channel.tried)
        jump(0)
        channel.here.add("ann")
        channel._inbox.wake("ann")
        assert [message.text for message in await channel.wait_for(count=3)] == ["done", "two 1", "three 2"]
        assert await mesh.failed.list() == []
    assert ([turn.attempt for turn in turns], gate.cancelled) == ([1, 1, 1], 0)


@pytest.mark.parametrize("seconds", [3600, -3600])
async def test_a_group_still_hears_what_it_has_not_heard(on_each_server, jump, seconds):
    turns = script(mesh := on_each_server(), "alpha", "ok")
    mesh.add("chat", channel := TestChannel(groups=[1]), agent="alpha")
    async with mesh:
        await channel.say("before the jump", group=1)
        await mesh.result(await channel.say("@alpha one", group=1))
        jump(seconds)
        await channel.say("after the jump", group=1)
        await mesh.result(await channel.say("@alpha two", group=1))
    assert ("before the jump" in turns[1].prompt, "after the jump" in turns[1].prompt) == (False, True)
