import anyio
import pytest

from agentmesh.connector import Unavailable, redact
from agentmesh.kit.bots.tokens import AccessToken, Expired
from tests.telegram.clock import FastClock

pytestmark = pytest.mark.anyio


class Platform:
    def __init__(self):
        self.clock = FastClock()
        self.clock.freeze()
        self.token = AccessToken(self.issue, self.clock)
        self.issued, self.refused, self.is_down = [], set(), False

    async def issue(self):
        await anyio.sleep(0)
        if self.is_down:
            raise Unavailable("down")
        self.issued.append(f"access-token-number-{len(self.issued)}")
        return self.issued[-1], 7200

    async def call(self, token):
        await anyio.sleep(0)
        if token in self.refused or "all" in self.refused:
            raise Expired("refused")
        return self.issued.index(token)


async def test_it_is_kept_until_its_last_minutes_and_never_shown():
    platform, used = Platform(), []
    for seconds in (0, 6899, 1, 60):
        platform.clock.advance(seconds)
        used.append(await platform.token.use(platform.call))
    assert used == [0, 0, 1, 1]
    assert redact(" ".join(platform.issued)) == "*** ***"


async def test_many_refused_calls_share_one_renewal():
    platform = Platform()
    await platform.token.use(platform.call)
    platform.refused.update(platform.issued)
    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(platform.token.use, platform.call)
    assert len(platform.issued) == 2


async def test_a_second_refusal_is_raised():
    platform = Platform()
    platform.refused.add("all")
    with pytest.raises(Expired):
        await platform.token.use(platform.call)
    assert len(platform.issued) == 2


async def test_a_failed_fetch_is_tried_at_the_next_use():
    platform = Platform()
    platform.is_down = True
    with pytest.raises(Unavailable, match="down"):
        await platform.token.use(platform.call)
    platform.is_down = False
    assert await platform.token.use(platform.call) == 0
