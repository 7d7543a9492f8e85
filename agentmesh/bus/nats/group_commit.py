"""Writes that come together share their syncs to disk, as one of JetStream's atomic batches.

A server that syncs every write is bound by its disk. So while one lot of a stream's writes is with the
server, the next gathers here. No write waits for company, and each gets the answer that it would get alone.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from typing import Any, NamedTuple

import orjson

from agentmesh.bus.nats.fast_path import Header
from agentmesh.bus.nats.wire import NoAnswer, Wire

#: Earlier servers that have batches sync each of their messages.
FIRST_WITH_GROUP_COMMIT = (2, 15, 1)

# A batch costs four syncs, and a folder that the server makes and removes.
_FEWEST_IN_A_BATCH = 8
# The server takes 1,000.
_MOST_IN_A_LOT = 500
# A batch is on disk twice for a moment. It must fit into the least room that the server is started with.
_BYTES_IN_A_LOT = 256 * 1024
# Past this many, writes go their own way, and the connection's limits hold.
_MOST_WAITING = 10_000

Answer = dict[str, Any]


class _Write(NamedTuple):
    """One message on its way to a stream."""

    subject: str
    data: bytes
    header: Header | None
    is_awaited: bool
    #: Gets None if the server's answer did not come.
    answer: asyncio.Future[Answer | None]


class GroupCommit:
    """Gathers the writes to each stream. They keep their order, and none is stored twice."""

    def __init__(self, wire: Wire, timeout: float) -> None:
        self._wire = wire
        self._timeout = timeout
        self._waiting: dict[str, deque[_Write]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def offer(
        self, subject: str, data: bytes, header: Header | None = None, *, is_awaited: bool = True
    ) -> asyncio.Future[Answer | None] | None:
        """None if the write is not taken, and has to go alone. Cancelling withdraws one that still waits."""
        # As in agentmesh.MESH.STREAM.KEY.
        stream = subject.split(".", 3)[2]
        waiting = self._waiting.get(stream)
        if len(waiting or ()) >= _MOST_WAITING:
            return None
        if waiting is None:
            waiting = self._waiting[stream] = deque()
            sender = asyncio.create_task(self._send_all(stream))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        waiting.append(_Write(subject, data, header, is_awaited, asyncio.get_running_loop().create_future()))
        return waiting[-1].answer

    async def close(self) -> None:
        """Gives what waits the time of one request."""
        if self._senders:
            await asyncio.wait(self._senders, timeout=self._timeout)
        for sender in self._senders:
            sender.cancel()

    async def _send_all(self, stream: str) -> None:
        waiting = self._waiting[stream]
        lot: list[_Write] = []
        try:
            while waiting:
                lot = _take_lot(waiting)
                as_batch = len(lot) >= _FEWEST_IN_A_BATCH and self._wire.client.is_connected
                if not (as_batch and await self._send_batch(lot)):
                    await asyncio.gather(*map(self._send_alone, lot))
        finally:
            for write in (*lot, *self._waiting.pop(stream)):
                _settle(write, None)

    async def _send_alone(self, write: _Write) -> None:
        if not (write.is_awaited or self._wire.client.is_connected):
            # Nobody would try it again, so the connection keeps it until the server is back.
            await self._wire.publish(write.subject, write.data, header=write.header)
            _settle(write, None)
        elif not write.answer.cancelled():
            _settle(write, await self._request(write.subject, write.data, write.header))

    async def _send_batch(self, lot: list[_Write]) -> bool:
        """False if it was refused whole, as when one compare-and-set in it fails. Nothing is stored then."""
        batch = secrets.token_hex(8)
        headers = [
            {"Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(place), **(write.header or {})}
            for place, write in enumerate(lot, 1)
        ]
        # The server drops a batch that is never committed.
        for write, header in zip(lot[:-1], headers, strict=False):
            await self._wire.publish(write.subject, write.data, header=header)
        answer = await self._request(lot[-1].subject, lot[-1].data, headers[-1] | {"Nats-Batch-Commit": "1"})
        if answer and answer.get("error", {}).get("code", 500) < 500:
            return False
        last = answer["seq"] if answer and answer.get("count") == len(lot) else None
        for offset, write in enumerate(lot, 1 - len(lot)):
            _settle(write, last and {"seq": last + offset})
        return True

    async def _request(self, subject: str, data: bytes, header: Header | None) -> Answer | None:
        try:
            message = await self._wire.request(
                subject, data, timeout=self._timeout, header=header, to_server=True
            )
        except NoAnswer:
            return None
        return dict(orjson.loads(message.data))


def _take_lot(waiting: deque[_Write]) -> list[_Write]:
    """A write that is too large for a lot is one by itself, in its turn."""
    lot: list[_Write] = []
    size = 0
    while waiting and len(lot) < _MOST_IN_A_LOT:
        size += len(waiting[0].data)
        if lot and size > _BYTES_IN_A_LOT:
            break
        if not (write := waiting.popleft()).answer.cancelled():
            lot.append(write)
    return lot


def _settle(write: _Write, answer: Answer | None) -> None:
    if not write.answer.done():
        write.answer.set_result(answer)
