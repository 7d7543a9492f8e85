"""Restores a backup into an empty state: wholly, or so that no node starts and it can be tried again."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import attrs
from anyio import from_thread, to_thread

from agentmesh.backup import archive, folder
from agentmesh.backup.cut import streams_of
from agentmesh.backup.refill import Refill
from agentmesh.bus.bus import Bus, open_bus
from agentmesh.bus.embedded.folder import Folder
from agentmesh.bus.embedded.server import embedded_server
from agentmesh.bus.nats.disk import LEAST_FREE
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import NoStream
from agentmesh.bus.provisioning import Needs
from agentmesh.bus.roster import HalfRestored
from agentmesh.config.model import Config
from agentmesh.config.private_file import sync
from agentmesh.errors import BusError, UsageError, describe
from agentmesh.node import declaration
from agentmesh.settings import NatsSettings

_KEY = "restoring"
_ROOM_FOR_A_HEADER = 128
_TIME_TO_SPEAK_UP = 5.0


@attrs.frozen
class _AtWork:
    """The question whether a restore is running, and its answer."""


async def restore(config: Config, reader: archive.Reader) -> int:
    """Returns how many messages wait."""
    state_dir, mesh = config.mesh.state_dir, reader.manifest.mesh
    assert state_dir is not None
    if mesh != config.mesh.name:
        raise UsageError(
            f"The backup is of the mesh {mesh!r}, not of {config.mesh.name!r}. Set [mesh] name to that."
        )
    folder.require_empty(state_dir)
    _require_room(state_dir, reader, with_streams=not config.nats.url)
    async with AsyncExitStack() as stack:
        nats = config.nats if config.nats.url else await stack.enter_async_context(_own_server(state_dir))
        bus = await stack.enter_async_context(open_bus(nats, mesh, prepare=partial(_begin, config, reader)))
        await stack.enter_async_context(bus.signals.serve([_KEY], _AtWork, _speak_up))
        try:
            return await _fill(bus, config, state_dir, reader)
        except (BusError, OSError) as error:
            raise BusError(
                f"The restore did not finish: {describe(error).rstrip('.')}. The mesh won't start until "
                "`agentmesh restore` has been run again."
            ) from None


def _require_room(state_dir: Path, reader: archive.Reader, *, with_streams: bool) -> None:
    """It counts the least that is written: some of the mail and of the tables' records are left out."""
    manifest = reader.manifest
    needed = reader.size(item.member for item in manifest.items if item.kind == "file")
    if with_streams:
        mail = Layout(manifest.mesh).mail.name
        logs = (copy for name, copy in manifest.streams.items() if name != mail and not copy.is_table)
        needed += LEAST_FREE + reader.size(part for log in logs for part in log.parts)
    state_dir = state_dir.absolute()
    disk = shutil.disk_usage(next(filter(Path.exists, (state_dir, *state_dir.parents))))
    # What an earlier try has left is deleted first. Some file systems give no size.
    if disk.total and needed > disk.free + sum(path.lstat().st_size for path in state_dir.rglob("*")):
        raise UsageError(
            f"The backup needs at least {needed:,} bytes in {state_dir}, and that disk has "
            f"{disk.free:,} free. Nothing was restored."
        )


@asynccontextmanager
async def _own_server(state_dir: Path) -> AsyncIterator[NatsSettings]:
    if Folder(state_dir).is_claimed():
        raise UsageError(f"The state is not empty: a mesh or another restore is running on {state_dir}.")
    # One sync at the end, in place of one for each message.
    async with embedded_server(state_dir, NatsSettings(), durable=False) as nats:
        yield nats
    for path in Folder(state_dir).path.rglob("*"):
        sync(path)


async def _begin(config: Config, reader: archive.Reader, bus: Bus) -> None:
    """Leaves empty streams, and a declaration that keeps everybody else away."""
    if reader.largest_message > bus.wire.client.max_payload - _ROOM_FOR_A_HEADER:
        raise BusError(
            f"NATS has max_payload = {bus.wire.client.max_payload} bytes, and the backup holds a record of "
            f"{reader.largest_message}. Have it raised to {reader.largest_message + _ROOM_FOR_A_HEADER}."
        )
    found, roster = await streams_of(bus), bus.layout.roster.name
    if await _is_half_restored(bus):
        if await bus.signals.survey(_KEY, _AtWork(), _AtWork, timeout=_TIME_TO_SPEAK_UP, linger=0):
            raise UsageError("Another restore of this mesh is running. Wait for it, or stop it.")
    elif used := [name for name, info in found.items() if info["state"]["messages"]]:
        cure = (
            f"Restore to another NATS account, or stop that mesh and delete its streams: {', '.join(found)}."
            if config.nats.url
            else f"Move {config.mesh.state_dir} aside, or choose another [mesh] state_dir."
        )
        raise UsageError(f"The state is not empty: the stream {used[0]} holds messages. {cure}")
    # The roster goes last, since it says that the others may go.
    for name in sorted(found, key=lambda name: name == roster):
        await bus.streams.api(f"STREAM.DELETE.{name}")
    await bus.provision(Needs.of(config))
    # The declaration must not expire while a part of the backup is still there.
    await bus.streams.ensure({"name": roster, "max_age": 0}, update=("max_age",))
    restoring = attrs.evolve(declaration.of(config), restoring=True)
    await bus.roster.declare(declaration.source_of(config), restoring)


async def _fill(bus: Bus, config: Config, state_dir: Path, reader: archive.Reader) -> int:
    roster = bus.layout.stream_configs(config.mesh.retention, config.nats.replicas)[-1]
    Folder(state_dir).create()
    try:
        await to_thread.run_sync(folder.stage, state_dir, reader, from_thread.check_cancelled)
        for name, copy in reader.manifest.streams.items():
            made = copy.config | {"name": name, "storage": "file", "num_replicas": config.nats.replicas}
            await bus.streams.ensure(made, update=())
        waiting = await Refill(bus, reader).run()
        await bus.streams.ensure(roster, update=("max_age",))
        with anyio.CancelScope(shield=True), folder.put_in_place(state_dir):
            await bus.roster.declare(declaration.source_of(config), declaration.of(config))
    finally:
        folder.discard(state_dir)
    return waiting


async def _is_half_restored(bus: Bus) -> bool:
    try:
        with suppress(NoStream):
            await bus.roster.refresh()
    except HalfRestored:
        return True
    return False


async def _speak_up(question: _AtWork) -> _AtWork:
    return question
