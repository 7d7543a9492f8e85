"""Fetches the files that a message names. One that can't be had is left out, and the words go on."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence

import attrs

from agentmesh.connector import Attachment, ConnectorError, Inbound, Kind, Origin, Outbound, Unavailable
from agentmesh.kit.filenames import in_text
from agentmesh.kit.pacing import Clock

__all__ = ["Downloads", "File", "TooLarge", "naming", "read_at_most"]

_PAUSES = (1, 4, None)


class TooLarge(ConnectorError):
    """There are more bytes than may be taken."""


@attrs.frozen
class File:
    """A file that the platform holds."""

    #: Whatever the platform fetches it by.
    id: str
    name: str
    #: If empty, it is guessed from the name.
    media_type: str = ""
    #: As the platform announces it.
    size: int = 0


@attrs.frozen(kw_only=True)
class Downloads:
    """One platform's way to fetch files, with a limit and three tries for each."""

    #: Its name, for the sender.
    platform: str
    max_bytes: int
    #: Takes a file's id. Raises ``TooLarge``, or ``Unavailable`` or ``ConnectorError`` to be tried again.
    fetch: Callable[[str], Awaitable[bytes]]
    clock: Clock
    log: logging.Logger

    async def attach(self, inbound: Inbound, files: Sequence[File]) -> tuple[Inbound, Outbound | None]:
        """The message with its files, and a notice for a person if any was left out."""
        attachments, missing = [], []
        for file in files:
            if isinstance(found := await self._download(file), str):
                missing.append(f"{in_text(file.name)} was left out: {found}.")
            elif file.media_type:
                attachments.append(Attachment(file.name, found, file.media_type))
            else:
                attachments.append(Attachment(file.name, found))
        notice = _notice(inbound, "\n".join(missing)) if missing and not inbound.bot else None
        return _noting(attrs.evolve(inbound, attachments=attachments), missing), notice

    async def _download(self, file: File) -> bytes | str:
        """The content, or why there is none."""
        too_large = f"{self.platform} lets a bot fetch at most {self.max_bytes / 2**20:g} MB"
        if file.size > self.max_bytes:
            return too_large
        for pause in _PAUSES:
            try:
                return await self.fetch(file.id)
            except TooLarge:
                return too_large
            except (ConnectorError, Unavailable) as error:
                self.log.warning("A download failed. %s", error)
            if pause:
                await self.clock.sleep(pause)
        return f"{self.platform} did not hand it over, so please send it again"


def naming(inbound: Inbound, files: Sequence[File]) -> Inbound:
    """For a message that addresses no agent: the names stand in for the files in the group's context."""
    return _noting(inbound, [in_text(file.name) for file in files])


async def read_at_most(blocks: AsyncIterable[bytes], max_bytes: int) -> bytes:
    """All of a body. Raises ``TooLarge`` as soon as it passes the limit, whatever size was announced."""
    data = bytearray()
    async for block in blocks:
        data += block
        if len(data) > max_bytes:
            raise TooLarge(f"It has more than {max_bytes} bytes.")
    return bytes(data)


def _noting(inbound: Inbound, notes: Sequence[str]) -> Inbound:
    # They are not the sender's words, so a mention in a file's name must count for nothing.
    lines = [inbound.quoted, *(f"[{note}]" for note in notes)]
    return attrs.evolve(inbound, quoted="\n".join(filter(None, lines)))


def _notice(inbound: Inbound, text: str) -> Outbound:
    origin = Origin(
        peer=inbound.peer,
        group=inbound.group,
        thread=inbound.thread,
        message_id=inbound.message_id or inbound.id,
    )
    return Outbound(
        id=f"files:{inbound.id}", chain="", kind=Kind.NOTICE, sender="mesh", text=text, origin=origin
    )
