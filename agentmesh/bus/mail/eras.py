"""Keeps the mail stream's sequences ahead of the cursors, which count in them and outlive it.

A stream that is made anew would start again at 1, and its messages would pass for dealt with. So it starts a
new era instead, past any number that a cursor holds or a node remembers.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import attrs

from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import NoStream, Streams
from agentmesh.bus.records.files import Files
from agentmesh.bus.records.table import Table
from agentmesh.redaction import get_logger

log = get_logger("agentmesh.bus")

_LENGTH = 2**40


def era_of(seq: int) -> int:
    return seq // _LENGTH


@attrs.frozen
class _Era:
    """The last era that a mail stream was made for."""

    number: int


class Eras:
    """Makes the mail stream again, in a mesh that has lost it."""

    def __init__(self, streams: Streams, files: Files, layout: Layout) -> None:
        self._streams = streams
        self._layout = layout
        self._eras = Table(streams, files, layout.state, "mail", _Era)
        #: The stream's settings, in a process that has provisioned the mesh.
        self.config: dict[str, Any] | None = None

    async def restore(self) -> None:
        """Does nothing if the stream is there, or if there are no cursors either."""
        if self.config is None:
            return
        # Until it has its first number, it listens on a subject that nobody sends to, and that names the era.
        # So no message slips in ahead, and any node can finish what another began.
        closed = self._layout.live("era.")
        subject = await self._subject()
        if subject is None and await self._has_cursors():
            era = await self._eras.change("era", _following)
            assert era is not None
            await self._streams.ensure(self.config | {"subjects": [f"{closed}{era.number}"]}, update=())
            log.warning("The mail stream was gone, with all that waited in it. It has been made anew.")
            subject = await self._subject()
        if subject and subject.startswith(closed):
            first = int(subject.removeprefix(closed)) * _LENGTH
            await self._streams.api(f"STREAM.PURGE.{self._layout.mail.name}", {"seq": first})
            await self._streams.ensure(self.config, update=("subjects",))

    async def _subject(self) -> str | None:
        with suppress(NoStream):
            info = await self._streams.api(f"STREAM.INFO.{self._layout.mail.name}")
            return str(info["config"]["subjects"][0])
        return None

    async def _has_cursors(self) -> bool:
        with suppress(NoStream):
            return await self._eras.last_revision() > 0
        return False


async def _following(era: _Era | None) -> _Era:
    return _Era(era.number + 1 if era else 1)
