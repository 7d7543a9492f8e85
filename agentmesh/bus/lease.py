"""A job that one node does at a time, such as polling a bot."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import attrs

from agentmesh.bus.records.table import Table
from agentmesh.errors import BusError
from agentmesh.tasks import background


@attrs.frozen
class Lease:
    """Who does a job now. No node, once it has been given up."""

    node: str = ""


class Leases:
    """A mesh's leases. No clocks are compared: a standby takes one that it has watched standing still."""

    def __init__(self, table: Table[Lease], term: float) -> None:
        self._table = table
        self._term = term

    @asynccontextmanager
    async def hold(
        self,
        key: str,
        node: str,
        *,
        is_gone: Callable[[str], Awaitable[bool]],
        on_standby: Callable[[], None],
    ) -> AsyncIterator[None]:
        """Waits for the lease. If it is lost, the body is cancelled and the block ends normally."""
        revision = await self._acquire(key, node, is_gone, on_standby)

        async def renew(body: anyio.CancelScope) -> None:
            nonlocal revision
            body.deadline = anyio.current_time() + 0.8 * self._term
            while True:
                await anyio.sleep(self._term / 5)
                began = anyio.current_time()
                with suppress(BusError):
                    renewed = await self._table.replace(key, Lease(node), revision)
                    if renewed is None:
                        body.cancel()
                        return
                    revision, body.deadline = renewed, began + 0.8 * self._term

        try:
            async with background() as tasks:
                with anyio.CancelScope() as body:
                    tasks.start_soon(renew, body)
                    yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(BusError):
                await self._table.replace(key, Lease(), revision)

    async def _acquire(
        self, key: str, node: str, is_gone: Callable[[str], Awaitable[bool]], on_standby: Callable[[], None]
    ) -> int:
        watched, since = -1, 0.0
        while True:
            with suppress(BusError):
                lease, revision = await self._table.read(key)
                if revision != watched:
                    watched, since = revision, time.monotonic()
                free = lease is None or lease.node in ("", node) or time.monotonic() - since > self._term
                if (free or (lease and await is_gone(lease.node))) and (
                    taken := await self._table.replace(key, Lease(node), revision)
                ):
                    return taken
            on_standby()
            await anyio.sleep(self._term / 10)
