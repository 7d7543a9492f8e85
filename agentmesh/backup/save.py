"""Makes a backup, of a mesh that runs or of one that is stopped."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import from_thread, to_thread

from agentmesh.backup import archive, folder, target
from agentmesh.backup.cut import Cut
from agentmesh.bus.bus import open_bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.embedded.server import embedded_server, running_server
from agentmesh.bus.records.codec import NEWEST_FORMAT
from agentmesh.config.model import Config
from agentmesh.errors import BusError, NotRunning, UsageError, describe
from agentmesh.settings import NatsSettings


async def back_up(config: Config, path: Path, *, replace: bool = False) -> archive.Manifest:
    state_dir = config.mesh.state_dir
    assert state_dir is not None
    target.require_apart(path, state_dir, config.path)
    target.require_free(path, replace=replace)
    manifest = archive.Manifest(mesh=config.mesh.name, time=time.time(), records=NEWEST_FORMAT)
    async with _server(state_dir, config.nats) as nats, open_bus(nats, config.mesh.name) as bus:
        try:
            with target.drafted(path, replace=replace) as file, archive.writing(file, manifest) as writer:
                await Cut(bus, writer).take()
                await to_thread.run_sync(folder.save, state_dir, writer, from_thread.check_cancelled)
        except OSError as error:
            raise BusError(f"{path} was not written: {describe(error)}.") from None
    return manifest


@asynccontextmanager
async def _server(state_dir: Path, settings: NatsSettings) -> AsyncIterator[NatsSettings]:
    """A stopped mesh's server runs for as long as this takes, on loopback and with no node."""
    store = Folder(state_dir)
    if settings.url or store.is_claimed():
        yield running_server(state_dir, settings)
        return
    if not store.has_streams():
        raise NotRunning(f"No mesh has run on {store.state_dir}, so there is nothing to back up.")
    if store.path.stat().st_uid != os.geteuid():
        raise UsageError(
            f"{store.state_dir} is another user's, and a backup of a stopped mesh would leave files "
            "there that they can't read. Run this as that user, without sudo."
        )
    async with embedded_server(state_dir, NatsSettings()) as nats:
        if damaged := [stream for stream, files in store.read_comparison().items() if files]:
            raise BusError(
                f"The stream {damaged[0]} is damaged. Run `agentmesh up`, which keeps what can be read of "
                "it, and then back up."
            )
        yield nats
