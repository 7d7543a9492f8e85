"""A clock whose waits take no time."""

import anyio.lowlevel


class SteppingClock:
    def __init__(self):
        self._now = 0

    def now(self):
        return self._now

    async def sleep(self, seconds):
        self._now += seconds
        await anyio.lowlevel.checkpoint()
