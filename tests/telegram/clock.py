"""One clock for the bots and the fake server."""

import time

import anyio


class FastClock:
    """Runs fifty times as fast as real time, or stands still until it is moved."""

    def __init__(self):
        self._speed, self._base, self._since = 50, 1000.0, time.monotonic()

    def now(self):
        return self._base + (time.monotonic() - self._since) * self._speed

    async def sleep(self, seconds):
        end = self.now() + seconds
        while self.now() < end:
            await anyio.sleep(0.005)

    def freeze(self):
        self._run_at(0)

    def thaw(self):
        self._run_at(50)

    def advance(self, seconds):
        self._base += seconds

    def _run_at(self, speed):
        self._base, self._since, self._speed = self.now(), time.monotonic(), speed
