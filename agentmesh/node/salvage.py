"""Writes a damaged stream anew from what can still be read of it.

nats-server can't remove a damaged record, and may stop storing, or drop the rest of the file, when it tries.
It can only empty the whole stream.
"""

from __future__ import annotations

import base64
from bisect import bisect_right
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import attrs
import orjson

from agentmesh.bus.bus import Bus
from agentmesh.bus.mail.mailboxes import Cursor
from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import Stored
from agentmesh.config.private_file import writing_private


async def rewrite(bus: Bus, stream: Stream, copy: Path) -> None:
    """``copy`` holds the messages meanwhile, so that the next start finishes what a crash cut short."""
    is_mail = stream == bus.layout.mail
    if not copy.exists():
        await _save(waiting_mail(bus) if is_mail else bus.streams.scan(stream, stream.subject(">")), copy)
    await bus.streams.api(f"STREAM.PURGE.{stream.name}")
    end = (await bus.streams.state(stream))["last_seq"]
    moves: dict[str, dict[int, int]] = {}
    with copy.open("rb") as lines:
        for line in lines:
            seq, subject, data = line.decode().rstrip("\n").split(" ")
            new_seq = await bus.streams.put(subject, base64.b64decode(data))
            if is_mail:
                moves.setdefault(stream.key(subject), {})[int(seq)] = new_seq
    if is_mail:
        cursors = bus.mailboxes.cursors
        for mailbox, cursor in [item async for item in cursors.items()]:
            await cursors.put(mailbox, renumbered(cursor, end, moves.get(mailbox, {})))
    if stream == bus.layout.files:
        await _drop_partial_files(bus)
    copy.unlink()


async def waiting_mail(bus: Bus) -> AsyncIterator[Stored]:
    """The mail that has not been dealt with."""
    done: dict[str, int] = {}
    async for stored in bus.streams.scan(bus.layout.mail, bus.layout.mail.subject(">")):
        if stored.subject not in done:
            cursor = await bus.mailboxes.cursors.get(bus.layout.mail.key(stored.subject))
            done[stored.subject] = cursor.done if cursor else 0
        if stored.seq > done[stored.subject]:
            yield stored


async def deliver_again(bus: Bus) -> None:
    """Renews the mail's consumers. A lost message may have been the bell for those behind it."""
    mail, cursors = bus.layout.mail.name, bus.mailboxes.cursors

    async def without_lost_bell(mailbox: str, cursor: Cursor | None) -> Cursor | None:
        if cursor is None or not cursor.bell:
            return None
        bell = await bus.mailboxes.next(mailbox, cursor.bell - 1)
        return None if bell and bell.seq == cursor.bell else attrs.evolve(cursor, bell=0, holder="")

    for mailbox in {bus.layout.mail.key(stored.subject) async for stored in waiting_mail(bus)}:
        await cursors.change(mailbox, partial(without_lost_bell, mailbox))
        # If its cursor was lost, finished mail passes for waiting. Only its chain says that it has run.
        await bus.mailboxes.note_stop(mailbox)
    for backlog in await bus.mailboxes.backlogs():
        consumer = f"{mail}.{backlog.owner.consumer}"
        config = (await bus.streams.api(f"CONSUMER.INFO.{consumer}"))["config"]
        await bus.streams.api(f"CONSUMER.DELETE.{consumer}")
        await bus.streams.api(f"CONSUMER.DURABLE.CREATE.{consumer}", {"stream_name": mail, "config": config})


async def _drop_partial_files(bus: Bus) -> None:
    """Whoever read one would wait for its missing part."""
    files = bus.layout.files
    async for stored in bus.streams.scan(files, files.subject("M.>")):
        description = orjson.loads(stored.data)
        parts = files.subject(f"C.{description['nuid']}")
        counts = (await bus.streams.state(files, parts)).get("subjects", {})
        if counts.get(parts, 0) < description.get("chunks", 0):
            await bus.streams.purge(files, stored.subject)


async def _save(messages: AsyncIterator[Stored], copy: Path) -> None:
    with writing_private(copy) as file:
        async for seq, subject, data in messages:
            file.write(b"%d %s %s\n" % (seq, subject.encode(), base64.b64encode(data)))


def renumbered(cursor: Cursor, end: int, moves: dict[int, int]) -> Cursor:
    """The cursor of a mailbox whose waiting messages now have other sequences, all past ``end``."""
    old, new = list(moves), [end, *moves.values()]

    def moved(seq: int) -> int:
        return new[bisect_right(old, seq)]

    return attrs.evolve(
        cursor,
        done=end,
        want=end,
        bell=0,
        holder="",
        attempts=cursor.attempts if moves else 0,
        stopped=moved(cursor.stopped),
        resets=tuple({moved(mark) for mark in cursor.resets}),
        # The chat's marks may be newer than this cursor.
        offered_until=0.0,
    )
