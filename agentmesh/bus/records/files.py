"""Files, and records too large for one NATS message, in the JetStream object store."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

import anyio
import attrs
from nats.errors import Error as NatsError
from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from agentmesh.bus.nats.fast_path import ROOM_FOR_HEADERS
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import OUT_OF_SPACE, PATIENCE, ApiError, Streams
from agentmesh.bus.nats.wire import NoAnswer, Wire
from agentmesh.bus.records.codec import Unreadable, decode, encode
from agentmesh.envelope import Attachment, FileRef
from agentmesh.errors import Reason

if TYPE_CHECKING:
    from nats.js.object_store import ObjectStore

T = TypeVar("T")

_LARGEST_INLINE = 512 * 1024
_LARGEST_CHUNK = 128 * 1024
_TIMEOUT = 300


@attrs.frozen
class _Pointer:
    """Stands for a record that is in the object store."""

    stored_as: str


_POINTER_MARK = b'"stored_as":'


class Files:
    """The object store. A process holds a file's content once, however many of its turns have the file."""

    def __init__(self, wire: Wire, streams: Streams, layout: Layout) -> None:
        self._wire = wire
        self._streams = streams
        self._bucket, self._stream = layout.bucket, layout.files
        self._in_use: WeakValueDictionary[str, Attachment] = WeakValueDictionary()
        # The server drops a client that is more than 64 MB behind.
        self._fetches = asyncio.Semaphore(64)
        self._loading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def largest_inline(self) -> int:
        return min(_LARGEST_INLINE, self._wire.client.max_payload - ROOM_FOR_HEADERS)

    async def save(
        self, attachments: Sequence[Attachment], known: Iterable[FileRef] = ()
    ) -> tuple[FileRef, ...]:
        """What has the content of a ``known`` file is not stored again."""
        keys, files = {file.sha256: file.key for file in known}, []
        for attachment in attachments:
            sha256 = hashlib.sha256(attachment.data).hexdigest()
            keys[sha256] = key = keys.get(sha256) or await self._put(attachment.data)
            self._in_use.setdefault(key, attachment)
            files.append(FileRef(attachment.name, attachment.media_type, len(attachment.data), sha256, key))
        return tuple(files)

    async def load(self, files: Sequence[FileRef]) -> tuple[Attachment, ...]:
        return tuple([await self._load(file) for file in files])

    async def _load(self, file: FileRef) -> Attachment:
        async with self._loading.setdefault(file.key, asyncio.Lock()):
            held = self._in_use.get(file.key)
            if held and (held.name, held.media_type) == (file.name, file.media_type):
                return held
            data = held.data if held else await self._fetch(file)
            loaded = Attachment(file.name, data, file.media_type)
            self._in_use.setdefault(file.key, loaded)
            return loaded

    async def _fetch(self, file: FileRef) -> bytes:
        return await self._get(file.key) if file.size else b""

    async def pack(self, record: object) -> bytes:
        """The record's bytes, or a pointer to them. An oversized publish would close the connection."""
        data = encode(record)
        if len(data) <= self.largest_inline:
            return data
        return encode(_Pointer(await self._put(data)))

    async def unpack(self, cls: type[T], data: bytes) -> T:
        return decode(cls, await self.unpacked(data))

    async def unpacked(self, data: bytes) -> bytes:
        """The record's own bytes."""
        return await self._get(decode(_Pointer, data).stored_as) if _POINTER_MARK in data[:32] else data

    async def _put(self, data: bytes) -> str:
        key = secrets.token_hex(16)
        options = ObjectMetaOptions(max_chunk_size=min(_LARGEST_CHUNK, self.largest_inline))
        await self._with_store(lambda store: store.put(key, data, ObjectMeta(name=key, options=options)))
        return key

    async def _get(self, key: str) -> bytes:
        # nats-py's `get` leaves a consumer behind for each file, and an account may allow few.
        async def read(store: ObjectStore) -> tuple[bytes, str | None]:
            info = await store.get_info(key)
            subject, chunks = self._stream.subject(f"C.{info.nuid}"), list[bytes]()
            async for chunk in self._streams.scan(self._stream, subject):
                chunks.append(chunk.data)
                if len(chunks) == info.chunks:
                    return b"".join(chunks), info.digest
            raise NotFoundError

        async with self._fetches:
            data, digest = await self._with_store(read)
        if digest != "SHA-256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode():
            raise Unreadable("A stored file is damaged.")
        return data

    async def _with_store(self, work: Callable[[ObjectStore], Awaitable[T]]) -> T:
        try:
            with anyio.fail_after(_TIMEOUT):
                return await self._retried(work)
        except NotFoundError as error:
            raise Unreadable(
                "A stored file is gone; it is older than `retention`.", reason=Reason.EXPIRED
            ) from error
        except (NatsError, TimeoutError) as error:
            if isinstance(error, APIError) and error.err_code in OUT_OF_SPACE:
                raise ApiError({"err_code": error.err_code, "description": error.description}) from error
            raise NoAnswer(f"The NATS object store failed: {str(error) or 'no answer in time'}.") from error

    async def _retried(self, work: Callable[[ObjectStore], Awaitable[T]]) -> T:
        """Through a restart or an election, for as long as any other request."""
        deadline = None
        while True:
            try:
                return await work(await self._wire.client.jetstream().object_store(self._bucket))
            except NatsError as error:
                deadline = deadline or anyio.current_time() + PATIENCE
                is_refusal = isinstance(error, APIError) and not isinstance(error, ServiceUnavailableError)
                is_full = isinstance(error, APIError) and error.err_code in OUT_OF_SPACE
                if is_refusal or is_full or anyio.current_time() > deadline:
                    raise
            await anyio.sleep(0.2)
