"""Reads many messages of a stream with few requests, through a consumer that lasts for one read."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

import anyio
import orjson
from nats.aio.msg import Msg

from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import ApiError, Stored, Streams
from agentmesh.bus.nats.wire import Wire, status_of
from agentmesh.errors import BusError
from agentmesh.tasks import Flag

# Over fewer sequences than this, a consumer would take more requests than it saves.
_FEWEST = 24
_BATCH = 1000
# So many of the largest records stay below what a server buffers for one client.
_BATCH_OF_ANY_SIZE = 64
_FIRST_WINDOW, _WIDEST_WINDOW, _WINDOW_BYTES = 128, 1000, 8 * 2**20
_NO_MORE = ("404", "408")
_SILENCE = 3.0
_LIFE_IF_ABANDONED = 30 * 10**9


async def read_range(
    wire: Wire, streams: Streams, stream: Stream, subject: str, after: int, through: int
) -> list[Stored]:
    """All messages of a subject between two sequences, in order."""
    found: list[Stored] = []
    may_pull = True
    # Only the leader's word ends the read, since a consumer may be on a replica that lags.
    while after < through and (first := await streams.next(stream, subject, after)) and first.seq <= through:
        found.append(first)
        if may_pull and through - first.seq >= _FEWEST:
            try:
                found += [one async for one in _pull(wire, streams, stream, subject, first.seq, through)]
            except ApiError:
                # The account may have no consumer to spare.
                may_pull = False
        after = found[-1].seq
    return found


async def read_on(
    wire: Wire,
    streams: Streams,
    stream: Stream,
    subject: str,
    after: int,
    through: float = math.inf,
    *,
    with_data: bool = True,
) -> AsyncGenerator[Stored, None]:
    """Like ``read_range``, for any amount. With no ``through``, up to a moment at which nothing was unread.

    So a record that is rewritten meanwhile is not missed, nor what a removed message has caused.
    """
    may_pull, caught_up_with = True, math.inf

    def note_the_end() -> None:
        nonlocal caught_up_with
        caught_up_with = last

    while (first := await streams.next(stream, subject, after)) and first.seq <= min(through, caught_up_with):
        yield first
        after, caught_up_with = first.seq, math.inf
        if may_pull and (last := (await streams.state(stream))["last_seq"]) > after:
            most = _BATCH_OF_ANY_SIZE if with_data else int(max(1, min(_BATCH, through - after + 1)))
            pull = _pull(wire, streams, stream, subject, after, through, most, note_the_end, with_data)
            try:
                async with aclosing(pull):
                    async for stored in pull:
                        yield stored
                        after = stored.seq
            except ApiError:
                may_pull = False


async def read_backwards(
    wire: Wire, streams: Streams, stream: Stream, through: int, *, with_data: bool = True
) -> AsyncGenerator[Stored, None]:
    """A stream's messages from this sequence down. NATS reads only forwards, so this goes by windows."""
    state = await streams.state(stream)
    gone, through, width = max(state["first_seq"] - 1, 0), min(through, state["last_seq"]), _FIRST_WINDOW
    while through > gone:
        after = max(through - width, gone)
        forwards = read_on(wire, streams, stream, ">", after, through, with_data=with_data)
        window = [stored async for stored in forwards]
        for stored in reversed(window):
            yield stored
        fitting = width * _WINDOW_BYTES // (1 + sum(len(stored.data) for stored in window))
        through, width = after, max(1, min(2 * width, fitting, _WIDEST_WINDOW))


async def _pull(
    wire: Wire,
    streams: Streams,
    stream: Stream,
    subject: str,
    after: int,
    through: float,
    most: int = _BATCH,
    on_no_more: Callable[[], None] = lambda: None,
    with_data: bool = True,
) -> AsyncGenerator[Stored, None]:
    """The first of those messages, with no gap: it ends early if a delivery is lost."""
    config = {
        "filter_subject": "" if subject == ">" else subject,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "headers_only": not with_data,
        "ack_policy": "none",
        "inactive_threshold": _LIFE_IF_ABANDONED,
        "num_replicas": 1,
        "mem_storage": True,
    }
    made = await streams.api(f"CONSUMER.CREATE.{stream.name}", {"stream_name": stream.name, "config": config})
    consumer, delivered = f"{stream.name}.{made['name']}", 0
    size = min(most, made["config"].get("max_batch", most))
    try:
        while True:
            batch, status = await _batch(wire, consumer, size)
            for message in batch:
                sequence, delivered = message.metadata.sequence, delivered + 1
                if sequence.consumer != delivered or sequence.stream > through:
                    return
                yield Stored(sequence.stream, message.subject, message.data)
            if status in _NO_MORE:
                on_no_more()
            if len(batch) < size:
                return
    finally:
        with anyio.move_on_after(1, shield=True), suppress(BusError):
            await streams.api(f"CONSUMER.DELETE.{consumer}")


async def _batch(wire: Wire, consumer: str, size: int) -> tuple[list[Msg], str | None]:
    """The messages, and the status with which the server ended a batch that it could not fill."""
    inbox, arrived = wire.client.new_inbox(), Flag()
    messages: list[Msg] = []
    status, has_ended = None, False

    def take(message: Msg) -> None:
        nonlocal status, has_ended
        if not (status := status_of(message)):
            messages.append(message)
        has_ended = bool(status) or len(messages) == size
        arrived.set()

    async with wire.subscription(inbox, take):
        request = orjson.dumps({"batch": size, "no_wait": True})
        await wire.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", request, reply=inbox)
        while not has_ended and await arrived.wait(_SILENCE):
            pass
    return messages, status
