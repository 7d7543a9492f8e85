"""An access token that a platform gives out for a while, in exchange for an app's secret."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from agentmesh.connector import Unavailable, register_secret
from agentmesh.kit.pacing import Clock

__all__ = ["AccessToken", "Expired"]

_Result = TypeVar("_Result")

# An upload must not outlast the token that it began with.
_SECONDS_TO_SPARE = 300


class Expired(Unavailable):
    """The answer to a call whose token is no longer taken. Nothing was done."""


class AccessToken:
    """One app's current token. ``fetch`` returns a new one, and the seconds for which it holds."""

    def __init__(self, fetch: Callable[[], Awaitable[tuple[str, float]]], clock: Clock) -> None:
        self._fetch = fetch
        self._clock = clock
        self._lock = anyio.Lock()
        self._token: str | None = None
        self._renew_at = 0.0

    async def use(self, attempt: Callable[[str], Awaitable[_Result]]) -> _Result:
        """Returns ``await attempt(token)``. After ``Expired`` it tries once more, with a new token."""
        token = await self._current()
        try:
            return await attempt(token)
        except Expired:
            return await attempt(await self._current(refused=token))

    async def _current(self, refused: str | None = None) -> str:
        async with self._lock:
            if self._token is None or self._token == refused or self._clock.now() >= self._renew_at:
                self._token, asked = None, self._clock.now()
                token, seconds = await self._fetch()
                register_secret(token)
                self._token, self._renew_at = token, asked + max(seconds - _SECONDS_TO_SPARE, seconds / 2)
            return self._token
