"""Waiting out an outage, for work whose failure would pass for an agent's, or would cost a finished turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from agentmesh.bus.records.codec import Unreadable
from agentmesh.errors import BusError
from agentmesh.redaction import get_logger

log = get_logger("agentmesh")

T = TypeVar("T")


async def outlasting(work: Callable[[], Awaitable[T]]) -> T:
    """Repeats the work until NATS lets it through. A try that failed may have taken effect."""
    logged = ""
    while True:
        try:
            return await work()
        except Unreadable:
            raise
        except BusError as error:
            if str(error) != logged:
                log.warning("A turn waits for NATS. %s", logged := str(error))
            await anyio.sleep(1)
