import logging

import pytest

from agentmesh.kit.bots.calls import Calls, TooMany
from agentmesh.kit.pacing import Budget, Pace, Rate
from tests.kit.bots.clock import SteppingClock

pytestmark = pytest.mark.anyio


async def test_every_pause_is_waited_out_and_only_a_long_one_is_a_warning(caplog):
    clock, pauses = SteppingClock(), [120, 5, 5]
    calls = Calls(Budget(clock, lambda chat: Pace(limits=()), Rate(50, 1)), logging.getLogger("test"))

    async def attempt():
        if pauses:
            raise TooMany("Chat", pauses.pop())
        return clock.now()

    assert await calls.patiently("ann", attempt) == 130
    assert caplog.messages == ["Chat asks for a pause of 120 s. Chat ann waits."]
