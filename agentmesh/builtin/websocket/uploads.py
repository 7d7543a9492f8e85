"""The files that clients send. Their pieces wait on disk for the message that names them."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import attrs

from agentmesh.builtin.websocket.frames import Frame, FrameError
from agentmesh.connector import MAX_FILE_BYTES, MAX_FILES, Attachment, BusError

#: Room for two of the largest messages, so that no one connection can take it all.
MAX_SPOOLED_BYTES = 2 * MAX_FILES * MAX_FILE_BYTES


class Spool:
    """The folder that holds the uploads of all of a channel's connections."""

    def __init__(self, folder: Path) -> None:
        # A process that was killed leaves its uploads behind.
        shutil.rmtree(folder, ignore_errors=True)
        self.folder = folder
        self.size = 0
        #: The mesh takes files as bytes, so the uploads of only one message at a time are read.
        self.reading = anyio.Lock()


@attrs.define
class _Upload:
    """What has come of one file."""

    path: anyio.Path
    size: int = 0


@attrs.define
class Uploads:
    """One connection's files that no message has taken yet."""

    _spool: Spool
    _by_id: dict[str, _Upload] = attrs.field(init=False, factory=dict)

    async def add(self, piece: Frame) -> None:
        """Takes a ``file`` frame. A piece that is refused ends its upload."""
        id = piece.required_id()
        try:
            offset, data = piece.count("offset") or 0, piece.data()
            if data is None or offset == 0:
                self._discard(id)
            if data is not None:
                await self._append(id, offset, data)
        except BaseException:
            self._discard(id)
            raise

    @asynccontextmanager
    async def taken_by(self, message: Frame) -> AsyncIterator[Sequence[Attachment]]:
        """The message's files. Its uploads are used up, unless the client is told to send it again."""
        entries = message.frames("files")
        named = {str(entry.reference) for entry in entries if entry.reference is not None}
        try:
            if len(entries) > MAX_FILES:
                problem = f"A message can carry {MAX_FILES} files, and this one has {len(entries)}."
                raise FrameError(problem, "too_large")
            async with self._spool.reading if named else anyio.Lock():
                yield [await self._attachment(entry, number) for number, entry in enumerate(entries, 1)]
        except BusError:
            named.clear()
            raise
        finally:
            for id in named:
                self._discard(id)

    def clear(self) -> None:
        for id in [*self._by_id]:
            self._discard(id)

    async def _append(self, id: str, offset: int, data: bytes) -> None:
        upload = self._by_id.get(id) or _Upload(anyio.Path(self._spool.folder, secrets.token_hex(16)))
        if offset != upload.size:
            raise FrameError(f'"offset" must be {upload.size}, the bytes of this file so far. Begin again.')
        if offset + len(data) > MAX_FILE_BYTES:
            raise FrameError(f"The file is larger than {MAX_FILE_BYTES // 2**20} MiB.", "too_large")
        if id not in self._by_id and len(self._by_id) >= MAX_FILES:
            problem = f"{MAX_FILES} files wait on this connection, which is all that a message can carry."
            raise FrameError(problem, "too_large")
        if self._spool.size + len(data) > MAX_SPOOLED_BYTES:
            raise FrameError("The channel's room for uploads is full. Send the file again later.", "busy")
        self._by_id[id] = upload
        upload.size += len(data)
        self._spool.size += len(data)
        try:
            await upload.path.parent.mkdir(parents=True, exist_ok=True)
            async with await upload.path.open("ab") as file:
                await file.write(data)
        except OSError as error:
            raise FrameError(f"The file could not be kept: {error.strerror}.", "failed") from None

    async def _attachment(self, entry: Frame, number: int) -> Attachment:
        try:
            name, media_type = entry.file_name(), entry.media_type()
            id, size, data = entry.id(), entry.count("size"), entry.data()
            if data is not None and id is None:
                return Attachment(name, data, media_type)
            if data is not None or id is None or size is None:
                raise FrameError('It needs either "data", or the "id" and "size" of an upload.')
            if (upload := self._by_id.get(id)) is None:
                raise FrameError('No upload with this "id" waits on this connection. Send its pieces first.')
            if upload.size != size:
                raise FrameError(f'{upload.size} bytes of it have come, which is not its "size".')
            return Attachment(name, await upload.path.read_bytes(), media_type)
        except FrameError as error:
            raise FrameError(f"File {number}: {error}", error.code) from None

    def _discard(self, id: str) -> None:
        if upload := self._by_id.pop(id, None):
            self._spool.size -= upload.size
            with suppress(OSError):
                Path(upload.path).unlink()
