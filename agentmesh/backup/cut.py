"""Reads a mesh's streams while work goes on, in an order that leaves nothing to guess afterwards.

NATS has no snapshot of several streams. So whatever says "this is done" is read before the work that it
speaks of, and whatever that work leaves behind is read after it. The copy can then only err towards doing
something again, which the chains' logs either prevent or count as a rerun.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from anyio import to_thread

from agentmesh.backup.archive import Copy, Writer, frame
from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.bulk import read_on
from agentmesh.bus.nats.layout import Stream
from agentmesh.errors import BusError

_PORTABLE = (
    "subjects",
    "max_age",
    "max_msgs",
    "max_msgs_per_subject",
    "discard",
    "duplicate_window",
    "allow_rollup_hdrs",
    "allow_direct",
)
# Written just before a step is stored, so a copy from before the chains could lack them.
_RECENT_BEFORE_A_STEP = ("failed", "unprompted")
_WRITTEN_AT_ONCE = 2**20


async def streams_of(bus: Bus) -> dict[str, dict[str, Any]]:
    """What the server says of each of the mesh's streams, by name."""
    return {
        info["config"]["name"]: info
        async for info in bus.streams.listed("STREAM.LIST", "streams")
        if bus.layout.owns(info["config"]["name"], info["config"].get("subjects") or ())
    }


def cursors_of(bus: Bus) -> str:
    """What the subjects of all cursors begin with."""
    return bus.layout.state.subject("cursor.")


class Cut:
    """One reading of all streams into an archive."""

    def __init__(self, bus: Bus, writer: Writer) -> None:
        self._bus = bus
        self._writer = writer
        self._copies = writer.manifest.streams

    async def take(self) -> None:
        bus, layout, manifest = self._bus, self._bus.layout, self._writer.manifest
        for name, info in (await streams_of(bus)).items():
            config = info["config"]
            self._copies[name] = Copy(config={key: config[key] for key in _PORTABLE if key in config})
        mail, chains, state, recent = (
            s.name for s in (layout.mail, layout.chains, layout.state, layout.recent)
        )
        if missing := {mail, chains, state, recent, layout.files.name} - self._copies.keys():
            raise BusError(f"The stream {min(missing)} is gone. Run `agentmesh up`, which makes it anew.")
        others = sorted(self._copies.keys() - {mail, chains, state, recent, layout.files.name})
        logs = [name for name in others if not self._copies[name].is_table]
        cursors = cursors_of(bus)

        # The bulk, so that little happens between the reads that follow.
        for name in (*logs, layout.files.name, chains):
            await self._extend(name)
        manifest.settled = self._copies[chains].last

        await self._catch_up(state, f"{cursors}>")
        await self._catch_up(mail, ">")
        await self._catch_up(recent, ">")
        await self._extend(chains)

        # Budgets and memory now have all that the chains have done. Totals of usage come before their events.
        await self._catch_up(state, ">", skip=lambda subject: subject.startswith(cursors))
        for table in _RECENT_BEFORE_A_STEP:
            await self._catch_up(recent, layout.recent.subject(f"{table}.>"))
        for name in others:
            if name not in logs:
                await self._catch_up(name, ">")
        # A file is stored before any record names it.
        for name in (*logs, layout.files.name):
            await self._extend(name)
        manifest.owners = [(each.owner.role, each.owner.name) for each in await bus.mailboxes.backlogs()]

    async def _extend(self, log: str) -> None:
        copy = self._copies[log]
        after, copy.last = copy.last, await self._last(log)
        await self._copy(log, ">", after, copy.last)

    async def _catch_up(self, name: str, subject: str, skip: Callable[[str], bool] | None = None) -> None:
        await self._copy(name, subject, 0, math.inf, skip)
        self._copies[name].last = await self._last(name)

    async def _copy(
        self, name: str, subject: str, after: int, through: float, skip: Callable[[str], bool] | None = None
    ) -> None:
        messages = read_on(self._bus.wire, self._bus.streams, Stream(name, ""), subject, after, through)
        frames = bytearray()
        with self._writer.part(name) as part:
            async with aclosing(messages):
                async for message in messages:
                    if not (skip and skip(message.subject)):
                        frames += frame(message)
                    if len(frames) >= _WRITTEN_AT_ONCE:
                        await to_thread.run_sync(part.write, frames)
                        frames.clear()
            await to_thread.run_sync(part.write, frames)

    async def _last(self, name: str) -> int:
        return int((await self._bus.streams.state(Stream(name, "")))["last_seq"])
