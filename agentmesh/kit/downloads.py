"""Fetches the files that a message names. One that can't be had is left out, and the words go on."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from typing import Any

import attrs

from agentmesh.connector import (
    MAX_FILE_BYTES,
    Attachment,
    ConnectorError,
    Inbound,
    Kind,
    Origin,
    Outbound,
    Store,
    Unavailable,
)
from agentmesh.kit.filenames import in_text
from agentmesh.kit.pacing import Clock

__all__ = ["File", "LeftOut", "TooLarge", "read_at_most"]

_PAUSES = (1, 4, None)
_RECENT_SECONDS = 300
_RECENT_FILES = 10


class LeftOut(ConnectorError):
    """No further try would get the file. The text tells its sender why."""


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
    #: Takes a file's id. Any ``Unavailable`` or ``ConnectorError`` but the two above is tried again.
    #: It returns an ``Attachment`` where only the download tells the name or the type.
    fetch: Callable[[str], Awaitable[bytes | Attachment]]
    clock: Clock
    log: logging.Logger

    async def attach(self, inbound: Inbound, files: Sequence[File]) -> tuple[Inbound, Outbound | None]:
        """The message with its files, and a notice for a person if any was left out."""
        attachments, missing = [], []
        for file in files:
            if isinstance(found := await self._download(file), str):
                missing.append(f"{in_text(file.name)} was left out: {found}.")
            elif isinstance(found, Attachment):
                attachments.append(found)
            elif file.media_type:
                attachments.append(Attachment(file.name, found, file.media_type))
            else:
                attachments.append(Attachment(file.name, found))
        notice = _notice(inbound, "\n".join(missing)) if missing and not inbound.bot else None
        return _noting(attrs.evolve(inbound, attachments=attachments), missing), notice

    async def _download(self, file: File) -> bytes | Attachment | str:
        """The content, or why there is none."""
        limiter = (
            "the mesh takes" if self.max_bytes == MAX_FILE_BYTES else f"{self.platform} lets a bot fetch"
        )
        too_large = f"{limiter} at most {self.max_bytes / 2**20:g} MB"
        if file.size > self.max_bytes:
            return too_large
        for pause in _PAUSES:
            try:
                return await self.fetch(file.id)
            except TooLarge:
                return too_large
            except LeftOut as error:
                return str(error)
            except (ConnectorError, Unavailable) as error:
                self.log.warning("A download failed. %s", error)
            if pause:
                await self.clock.sleep(pause)
        return f"{self.platform} did not hand it over, so please send it again"


@attrs.frozen
class RecentFiles:
    """The files that a person has just sent to a group and to no agent. Their next request brings them."""

    _store: Store

    async def note(self, inbound: Inbound, files: Sequence[File], sent: float) -> None:
        """For a message that addresses no agent."""
        kept = {entry["file"]["id"]: entry for entry in await self._entries(inbound, sent, None)}
        kept |= {file.id: {"file": attrs.asdict(file), "sent": sent, "taken_by": None} for file in files}
        await self._store.put(self._key(inbound), [*kept.values()][-_RECENT_FILES:], expires="always")

    async def take(self, inbound: Inbound, sent: float) -> list[File]:
        """For a message that addresses an agent. Only that message gets them, also if it is read again."""
        taker = inbound.id or ""
        if entries := await self._entries(inbound, sent, None, taker):
            taken = [entry | {"taken_by": taker} for entry in entries]
            await self._store.put(self._key(inbound), taken, expires="always")
        return [File(**entry["file"]) for entry in entries]

    async def _entries(self, inbound: Inbound, now: float, *takers: str | None) -> list[dict[str, Any]]:
        return [
            entry
            for entry in await self._store.get(self._key(inbound), expires="always") or ()
            if entry["taken_by"] in takers and now - entry["sent"] <= _RECENT_SECONDS
        ]

    def _key(self, inbound: Inbound) -> str:
        return f"recent files:{(inbound.group, inbound.thread, inbound.peer)}"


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
