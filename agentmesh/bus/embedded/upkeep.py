"""Watches over the running server: the space on its disk, and whether it still stores."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import anyio
from nats.errors import Error as NatsError

from agentmesh.bus.nats.connection import open_connection
from agentmesh.bus.nats.disk import Disk, EmbeddedSettings
from agentmesh.errors import MeshError
from agentmesh.redaction import get_logger
from agentmesh.tasks import Flag

logger = get_logger(__name__)

LOOK_EVERY = 0.5
_PROBE_EVERY = 10.0
_PATIENCE = 20.0
_PATIENCE_WHEN_FULL = 2.0


async def keep_up(settings: EmbeddedSettings, *, keep_reserve: bool, on_stuck: Callable[[], None]) -> None:
    short_of_room = Flag()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_watch_disk, settings.disk, keep_reserve, short_of_room)
        while True:
            # Also when the disk seems fine: it may have been full for a moment between two looks.
            suspect = await short_of_room.wait(_PROBE_EVERY)
            if await _is_stuck(settings, _PATIENCE_WHEN_FULL if suspect else _PATIENCE):
                on_stuck()


async def _watch_disk(disk: Disk, keep_reserve: bool, short_of_room: Flag) -> None:
    was_full = False
    while True:
        problem = disk.problem()
        if problem and not was_full:
            logger.error("%s", problem)
        elif was_full and not problem:
            logger.warning("The disk that holds %s has room again.", disk.folder)
        if problem or was_full:
            short_of_room.set()
        was_full = bool(problem)
        if problem:
            disk.spend_reserve_if_needed()
        elif keep_reserve:
            disk.restore_reserve()
        await anyio.sleep(LOOK_EVERY)


async def _is_stuck(settings: EmbeddedSettings, patience: float) -> bool:
    """Whether the server lets us in and its JetStream is mute. A failed write leaves 2.9 so, in silence."""
    with suppress(MeshError, NatsError):
        async with open_connection(settings, name="agentmesh upkeep") as client:
            try:
                await client.request("$JS.API.INFO", timeout=patience)
            except TimeoutError:
                return not client.stats["reconnects"]
    return False
