"""Turns Ctrl-C and SIGTERM into cancellations. Each signal cancels one ``interruptible`` block."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio

# After a second signal, how long code that ignores cancellation can keep the process alive.
# Child processes have guards of their own, which end them when this one goes.
_PATIENCE = 6.0

#: The signals so far.
received: list[int] = []
_scopes: list[anyio.CancelScope] = []
_unspent = 0
_last_resort: threading.Timer | None = None


def run(work: Awaitable[int | None]) -> int | None:
    """The work's exit code; or, if a signal cancelled it, the one that a shell gives for that signal."""

    async def main() -> int | None:
        for number in _signals():
            # Unlike the event loop's own handlers, these run even while a handler blocks the loop.
            signal.signal(number, partial(_receive, asyncio.get_running_loop()))
        _wake_on_signals()
        with interruptible():
            return await work
        return 128 + received[-1]

    return anyio.run(main)


@contextmanager
def interruptible() -> Iterator[anyio.CancelScope]:
    """A signal ends the innermost of these blocks, and leaves the others alone."""
    with anyio.CancelScope() as scope:
        _scopes.append(scope)
        try:
            _spend()
            yield scope
        finally:
            _scopes.remove(scope)


def forget() -> None:
    """For a command that goes on after a signal, so that the next one counts as the first."""
    global _unspent
    received.clear()
    _unspent = 0
    if _last_resort:
        _last_resort.cancel()


def _signals() -> list[signal.Signals]:
    # `nohup` ignores it, and `up` has a use of its own for it.
    is_free = signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if is_free else [])]


def _wake_on_signals() -> None:
    """Python runs handlers in the main thread, which sleeps on if the system gave a signal to another."""
    arrivals, announcements = os.pipe()
    os.set_blocking(announcements, False)
    signal.set_wakeup_fd(announcements, warn_on_full_buffer=False)
    signal.signal(signal.SIGURG, lambda *_: None)
    main_thread = threading.get_ident()

    def relay() -> None:
        while number := os.read(arrivals, 1):
            if number[0] != signal.SIGURG:
                signal.pthread_kill(main_thread, signal.SIGURG)

    threading.Thread(target=relay, name="signals", daemon=True).start()


def _receive(loop: asyncio.AbstractEventLoop, number: int, _: object) -> None:
    global _unspent, _last_resort
    received.append(number)
    _unspent += 1
    if len(received) == 2:
        _last_resort = threading.Timer(_PATIENCE, os._exit, [128 + number])
        _last_resort.daemon = True
        _last_resort.start()
    if not loop.is_closed():
        loop.call_soon_threadsafe(_spend)


def _spend() -> None:
    global _unspent
    if _unspent and _scopes and not _scopes[-1].cancel_called:
        _unspent -= 1
        _scopes[-1].cancel()
