"""The JetStream operations that the mesh uses, retried through elections and restarts."""

from __future__ import annotations

import asyncio
import binascii
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import anyio
import orjson

from agentmesh.bus.nats.fast_path import Header
from agentmesh.bus.nats.group_commit import FIRST_WITH_GROUP_COMMIT, GroupCommit
from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.wire import DiskFull, NoAnswer, Wire
from agentmesh.errors import BusError, Reason

_TIMEOUT = 3.0
# Longer than a cluster takes to elect a leader.
PATIENCE = 20.0
#: No try at storing a message comes later than this after the first.
LATEST_RETRY = 30.0

# On 2.9.10 any purge makes a consumer forget all its unacknowledged deliveries, and those are our locks.
_FIRST_WITH_SAFE_PURGE = (2, 10, 26)

NO_MESSAGE = 10037
_GONE_ALREADY = (NO_MESSAGE, 10043, 10057)
_NO_STREAM = 10059
_STREAM_EXISTS = 10058
_WRONG_SEQUENCE = (10071, 10164)
_INVALID_CONFIG = 10052
SERVER_HAS_NO_ROOM = 10047
OUT_OF_SPACE = (10002, 10023, 10028, SERVER_HAS_NO_ROOM, 10077)
_PASSING = (10008, 10009, 10118, 10158, 10167)


class Stored(NamedTuple):
    """A message as a stream holds it."""

    seq: int
    subject: str
    data: bytes


class ApiError(BusError):
    """JetStream answered with an error. ``code`` is its number for it."""

    def __init__(self, error: dict[str, Any]) -> None:
        self.code: int = error.get("err_code", 0)
        super().__init__(
            f"NATS refused: {error.get('description')} ({self.code}).",
            reason=Reason.STORAGE_FULL if self.code in OUT_OF_SPACE else None,
        )


class NoStream(ApiError):
    """The stream does not exist."""


class Streams:
    """JetStream's API over one wire: reading, appending, compare-and-set and trimming."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._group: GroupCommit | None = None
        self._last_unconfirmed: asyncio.Future[Any] | None = None

    @asynccontextmanager
    async def grouping(self, stream: Stream) -> AsyncIterator[None]:
        """Commits writes in groups meanwhile, if the mesh's streams allow it. This one speaks for all."""
        if (
            self._wire.client.version < FIRST_WITH_GROUP_COMMIT
            or self._wire.clustered
            or not (await self.api(f"STREAM.INFO.{stream.name}"))["config"].get("allow_atomic")
        ):
            yield
            return
        self._group = group = GroupCommit(self._wire, _TIMEOUT)
        try:
            yield
        finally:
            self._group = None
            with anyio.CancelScope(shield=True):
                await group.close()

    async def api(self, operation: str, arguments: dict[str, Any] | None = None) -> dict[str, Any]:
        body = orjson.dumps(arguments) if arguments else b""
        return (await self._call(f"$JS.API.{operation}", body))[0]

    async def append(self, subject: str, data: bytes, *, id: str) -> int:
        """Stores a message once, however often this is tried."""
        return int((await self._call(subject, data, {"Nats-Msg-Id": id}))[0]["seq"])

    async def put(self, subject: str, data: bytes) -> int:
        return int((await self._call(subject, data))[0]["seq"])

    async def put_unconfirmed(self, subject: str, data: bytes) -> None:
        """Best effort: it waits for no answer, and an outage may drop it."""
        if self._group and (grouped := self._group.offer(subject, data, is_awaited=False)):
            self._last_unconfirmed = grouped
        else:
            await self._wire.publish(subject, data)

    async def catch_up(self) -> None:
        """Waits for the unconfirmed writes that are still gathered here, so that a read comes after them."""
        if self._last_unconfirmed and not self._last_unconfirmed.done():
            await asyncio.wait([self._last_unconfirmed], timeout=_TIMEOUT)

    async def put_after(self, stream: Stream, subject: str, data: bytes, seq: int) -> int | None:
        """Compare-and-set: stores only if the subject's last message is ``seq``, or with 0 if it has none."""
        answer, retried = await self._call(
            subject, data, {"Nats-Expected-Last-Subject-Sequence": str(seq)}, tolerate=_WRONG_SEQUENCE
        )
        if "error" not in answer:
            return int(answer["seq"])
        # A try that timed out may have been stored after all, and is then what we conflict with.
        if retried and (winner := await self.next(stream, subject, seq)) and winner.data == data:
            return winner.seq
        return None

    async def put_all(self, stream: Stream, messages: Sequence[Stored]) -> None:
        """Stores each under its sequence, with one wait for all. They must follow on the stream's last."""

        # Not with Nats-Expected-Last-Sequence, which 2.9 gets wrong once a stream has leapt ahead.
        answers = await asyncio.gather(
            *(self._wire.request(m.subject, m.data, timeout=PATIENCE, to_server=True) for m in messages),
            return_exceptions=True,
        )
        for message, answer in zip(messages, answers, strict=True):
            if not isinstance(answer, BaseException) and orjson.loads(answer.data).get("seq") == message.seq:
                continue
            # Alone, it is tried again through an election, or names its cause.
            stored = await self.next(stream, ">", message.seq - 1)
            if not (stored == message if stored else await self.put(*message[1:]) == message.seq):
                raise BusError(f"The stream {stream.name} has something else as its message {message.seq}.")

    async def last(self, stream: Stream, subject: str) -> Stored | None:
        return await self._get(stream, f'{{"last_by_subj":"{subject}"}}')

    async def next(self, stream: Stream, subject: str, after: int) -> Stored | None:
        return await self._get(stream, f'{{"seq":{after + 1},"next_by_subj":"{subject}"}}')

    async def scan(self, stream: Stream, subject: str, after: int = 0) -> AsyncIterator[Stored]:
        while stored := await self.next(stream, subject, after):
            after = stored.seq
            yield stored

    async def purge(self, stream: Stream, subject: str) -> None:
        await self.api(f"STREAM.PURGE.{stream.name}", {"filter": subject})

    async def trim(self, stream: Stream, subject: str, through: int) -> None:
        """Removes messages from a stream that has consumers."""
        if self._wire.client.version >= _FIRST_WITH_SAFE_PURGE:
            await self.api(f"STREAM.PURGE.{stream.name}", {"filter": subject, "seq": through + 1})
            return
        async for stored in self.scan(stream, subject):
            if stored.seq > through:
                return
            await self.remove(stream, stored.seq)

    async def remove(self, stream: Stream, seq: int) -> bool:
        """False if it was gone already."""
        request = b'{"seq":%d,"no_erase":true}' % seq
        answer, _ = await self._call(
            f"$JS.API.STREAM.MSG.DELETE.{stream.name}", request, tolerate=_GONE_ALREADY
        )
        return "error" not in answer

    async def state(self, stream: Stream, subject: str | None = None) -> dict[str, Any]:
        """Its ``messages``, ``bytes``, ``first_seq`` and ``last_seq``; with a subject, also ``subjects``."""
        info = await self.api(f"STREAM.INFO.{stream.name}", {"subjects_filter": subject} if subject else None)
        state: dict[str, Any] = info["state"]
        return state

    async def listed(self, operation: str, field: str) -> AsyncIterator[dict[str, Any]]:
        """All pages of a list of streams or consumers."""
        offset = 0
        while True:
            page = await self.api(operation, {"offset": offset})
            items = page.get(field) or []
            for item in items:
                yield item
            offset += len(items)
            if not items or offset >= page["total"]:
                return

    async def ensure(self, config: dict[str, Any], *, update: tuple[str, ...]) -> dict[str, Any]:
        """Creates a stream, or brings these settings of the existing one in line. Returns all of them."""
        name = config["name"]
        try:
            current: dict[str, Any] = (await self.api(f"STREAM.INFO.{name}"))["config"]
        except NoStream:
            try:
                return await self._configure(f"STREAM.CREATE.{name}", config)
            except ApiError as error:
                if error.code != _STREAM_EXISTS:
                    raise
            return await self.ensure(config, update=())
        if changes := {key: config[key] for key in update if current.get(key) != config[key]}:
            return await self._configure(f"STREAM.UPDATE.{name}", current | changes)
        return current

    async def _configure(self, operation: str, config: dict[str, Any]) -> dict[str, Any]:
        try:
            answer = await self.api(operation, config)
        except ApiError as error:
            if error.code != _INVALID_CONFIG or "duplicates window" not in str(error):
                raise
            # A server tells its limit on the window only so. With none given, it picks one that it allows.
            answer = await self.api(operation, config | {"duplicate_window": 0})
        return dict(answer["config"])

    async def _get(self, stream: Stream, query: str) -> Stored | None:
        # Not a direct get: on a cluster a follower may answer that with an old value.
        answer, _ = await self._call(
            f"$JS.API.STREAM.MSG.GET.{stream.name}", query.encode(), tolerate=(NO_MESSAGE,)
        )
        message = answer.get("message")
        if message is None:
            return None
        return Stored(message["seq"], message["subject"], binascii.a2b_base64(message.get("data", "")))

    async def _call(
        self,
        subject: str,
        data: bytes,
        header: Header | None = None,
        *,
        tolerate: tuple[int, ...] = (),
    ) -> tuple[dict[str, Any], bool]:
        """The server's answer, and whether it took more than one try."""
        deadline = None
        while True:
            try:
                # Only a first try is grouped, so that a retry is as prompt as LATEST_RETRY says.
                group = None if deadline or subject.startswith("$") else self._group
                if not (group and (grouped := group.offer(subject, data, header))):
                    message = await self._wire.request(
                        subject, data, timeout=_TIMEOUT, header=header, to_server=True
                    )
                    answer = orjson.loads(message.data)
                elif (answer := await grouped) is None:
                    raise NoAnswer("NATS did not answer in time.")
                error = answer.get("error")
                if error is None or error.get("err_code") in tolerate:
                    return answer, deadline is not None
                if error.get("err_code") not in _PASSING:
                    raise (NoStream if error.get("err_code") == _NO_STREAM else ApiError)(error)
                problem: BusError = ApiError(error)
            except NoAnswer as unanswered:
                problem = unanswered
            deadline = deadline or time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                raise NoAnswer(f"{problem} Gave up after {PATIENCE:g} s.") from problem
            await anyio.sleep(0.2)
            if (disk := self._wire.client.disk) and disk.is_exhausted():
                raise DiskFull(disk.problem()) from problem
