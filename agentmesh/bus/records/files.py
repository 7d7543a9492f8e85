"""Files, and records too large for one NATS message, in the JetStream object store."""

from __future__ import annotations

import hashlib
import io
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio
import attrs
from nats.errors import Error as NatsError
from nats.js.errors import NotFoundError

from agentmesh.bus.nats.fast_path import ROOM_FOR_HEADERS
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.wire import NoAnswer, Wire
from agentmesh.bus.records.codec import Unreadable, decode, encode
from agentmesh.envelope import Attachment, FileRef
from agentmesh.errors import Reason

if TYPE_CHECKING:
    from nats.js.object_store import ObjectStore

T = TypeVar("T")

_LARGEST_INLINE = 512 * 1024
_TIMEOUT = 300


@attrs.frozen
class _Pointer:
    stored_as: str


_POINTER_MARK = b'"stored_as":'


class Files:
    def __init__(self, wire: Wire, layout: Layout) -> None:
        self._wire = wire
        self._bucket = layout.bucket

    async def save(self, attachments: Sequence[Attachment]) -> tuple[FileRef, ...]:
        return tuple(
            [
                FileRef(
                    a.name,
                    a.media_type,
                    len(a.data),
                    hashlib.sha256(a.data).hexdigest(),
                    await self._put(a.data),
                )
                for a in attachments
            ]
        )

    async def load(self, files: Sequence[FileRef]) -> tuple[Attachment, ...]:
        return tuple(
            [Attachment(f.name, await self._get(f.key) if f.size else b"", f.media_type) for f in files]
        )

    async def pack(self, record: object) -> bytes:
        """The record's bytes, or a pointer to them. An oversized publish would close the connection."""
        data = encode(record)
        if len(data) <= min(_LARGEST_INLINE, self._wire.client.max_payload - ROOM_FOR_HEADERS):
            return data
        return encode(_Pointer(await self._put(data)))

    async def unpack(self, cls: type[T], data: bytes) -> T:
        if _POINTER_MARK in data[:32]:
            data = await self._get(decode(_Pointer, data).stored_as)
        return decode(cls, data)

    async def _put(self, data: bytes) -> str:
        key = secrets.token_hex(16)
        async with self._store() as store:
            await store.put(key, data)
        return key

    async def _get(self, key: str) -> bytes:
        # Without `writeinto` the client copies the whole buffer again for every chunk.
        content = io.BytesIO()
        async with self._store() as store:
            await store.get(key, writeinto=content)
        return content.getvalue()

    @asynccontextmanager
    async def _store(self) -> AsyncIterator[ObjectStore]:
        try:
            with anyio.fail_after(_TIMEOUT):
                yield await self._wire.client.jetstream().object_store(self._bucket)
        except NotFoundError as error:
            raise Unreadable(
                "A stored file is gone; it is older than `retention`.", reason=Reason.EXPIRED
            ) from error
        except (NatsError, TimeoutError) as error:
            raise NoAnswer(f"The NATS object store failed: {error or 'no answer in time'}.") from error
