"""One module for each system under test. Some run in the peers' venv, which has no agentmesh.

``agent(**keys)`` is a context manager that answers while it is open. ``caller(**keys)`` is one that
gives an ``Ask``.
"""

from collections.abc import Awaitable, Callable

#: Takes a session's number and a text, and returns the reply.
Ask = Callable[[int, str], Awaitable[str]]

TEXT = ("The quick brown fox jumps over the lazy dog. " * 5)[:199] + "."
LANES = 64
#: The seconds that a slow agent takes for a turn.
SLOW_TURN = 0.1
#: Seconds. Long enough for a real agent's first turn on a slow machine.
TIMEOUT = 180.0
