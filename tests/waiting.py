"""Waiting for a condition, so that no test depends on how fast the machine is."""

import inspect
import time

import anyio

INTERVAL = 0.02


async def until(predicate, timeout=30):
    """Returns the first true value of the predicate, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, predicate, timeout)
        await anyio.sleep(INTERVAL)


def until_blocking(predicate, timeout=30):
    """``until`` for code with no event loop."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        _check(deadline, predicate, timeout)
        time.sleep(INTERVAL)
    return value


def _check(deadline, predicate, timeout):
    if time.monotonic() > deadline:
        raise AssertionError(f"{predicate!r} was still false after {timeout} s")
