"""Where messages wait: one subject for each session or chat, and one record of how far it has been served."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import lru_cache

import attrs

from agentmesh.bus.mail.eras import Eras
from agentmesh.bus.mail.forgotten import FirstLives, Forgotten
from agentmesh.bus.nats.layout import Layout, Role, token
from agentmesh.bus.nats.streams import LATEST_RETRY, ApiError, Stored, Streams
from agentmesh.bus.records.codec import Unreadable
from agentmesh.bus.records.files import Files
from agentmesh.bus.records.table import Table
from agentmesh.envelope import Envelope, digest
from agentmesh.routing.fresh_starts import SessionState


@attrs.frozen
class Owner:
    """An agent or a channel. All of its mailboxes share one consumer."""

    role: Role
    name: str

    @property
    def key(self) -> str:
        return f"{self.role}.{token(self.name)}"

    @property
    def consumer(self) -> str:
        return f"{self.role}-{token(self.name)}"


@lru_cache(maxsize=4096)
def agent_mailbox(agent: str, session: str) -> str:
    return f"{Owner('agent', agent).key}.{digest(session)}"


def chat_mailbox(channel: str, conversation: str) -> str:
    return f"{Owner('channel', channel).key}.{conversation}"


def posting_id(mailbox: str, id: str) -> str:
    """The server drops a repeat of it. It has the mailbox since a chat message may pass between bots."""
    return digest(mailbox, id)


@attrs.define(kw_only=True)
class Cursor:
    """How far a mailbox has been served, and by whom. Numbers are sequences in the mail stream."""

    #: The last message that has been dealt with.
    done: int = 0
    #: The last message that the holder owes a turn.
    want: int = 0
    #: The delivery that stays unacknowledged for as long as there is work. Its redelivery is the failover.
    bell: int = 0
    holder: str = ""
    #: How often the message after ``done`` has been started.
    attempts: int = 0
    #: Messages up to here may belong to stopped chains.
    stopped: int = 0
    #: The first message after each of these starts the session afresh.
    resets: tuple[int, ...] = ()
    session: SessionState | None = None
    #: In Unix time: no message that a chat has been offered was made later. 0 if that is not known.
    offered_until: float = 0.0


@attrs.frozen
class Consumer:
    """An owner's consumer, as a reader finds it."""

    deliveries: int
    #: A sequence past every delivery that is unacknowledged.
    unacknowledged_through: int
    #: The most that the server lets one pull ask for.
    max_batch: int | None


@attrs.frozen
class Backlog:
    """How far an owner's consumer has come."""

    owner: Owner
    #: Everything up to this sequence has been dealt with.
    floor: int
    #: The last sequence that it has delivered.
    delivered: int
    unacknowledged: int


class Mailboxes:
    """The mail stream and its cursors, as any process may use them without a lock."""

    def __init__(self, streams: Streams, files: Files, layout: Layout) -> None:
        self._streams = streams
        self._files = files
        self.stream = layout.mail
        self._live = layout.live
        self.cursors = Table(streams, files, layout.state, "cursor", Cursor)
        self.forgotten = Forgotten(Table(streams, files, layout.state, "forgotten", FirstLives))
        self.eras = Eras(streams, files, layout)
        #: For how long the server drops a repeat, in a process that has provisioned the mesh.
        self.duplicate_window = 0.0

    @property
    def may_hold_repeats(self) -> bool:
        """Whether a post that was tried again may have been stored twice."""
        return self.duplicate_window < LATEST_RETRY

    def reader_subject(self, identity: str) -> str:
        """Where a reader says whether it still holds a mailbox."""
        return self._live(f"reader.{token(identity)}")

    async def post(self, mailbox: str, message: Envelope) -> None:
        await self.post_bytes(mailbox, await self._files.pack(message), id=message.id)

    async def post_bytes(self, mailbox: str, data: bytes, *, id: str) -> None:
        await self._streams.append(self.stream.subject(mailbox), data, id=posting_id(mailbox, id))

    async def next(self, mailbox: str, after: int) -> Stored | None:
        return await self._streams.next(self.stream, self.stream.subject(mailbox), after)

    async def last_seq(self, mailbox: str) -> int:
        """0 if nothing is stored in it."""
        last = await self._streams.last(self.stream, self.stream.subject(mailbox))
        return last.seq if last else 0

    async def messages(self, pattern: str, after: int) -> AsyncIterator[tuple[int, Envelope]]:
        """What is in these mailboxes past a sequence. Their reader deals with what can't be decoded."""
        async for stored in self._streams.scan(self.stream, self.stream.subject(pattern), after):
            with suppress(Unreadable):
                yield stored.seq, await self._files.unpack(Envelope, stored.data)

    async def started(self, mailbox: str) -> tuple[Envelope, int] | None:
        """The message whose turn has begun and not ended, with its attempt."""
        cursor = await self.cursors.get(mailbox)
        if cursor and cursor.attempts:
            async for _, message in self.messages(mailbox, cursor.done):
                return message, cursor.attempts
        return None

    async def reset(self, mailbox: str) -> bool:
        """Starts the session afresh after the messages that are in it now. False if there is no session."""
        last = await self.last_seq(mailbox)

        async def mark(cursor: Cursor | None) -> Cursor | None:
            # A session whose cursor was removed may still have a history under its first key.
            if cursor is None and not last and await self.forgotten.first_life(mailbox) != 0:
                return None
            cursor = cursor or Cursor()
            return attrs.evolve(cursor, resets=tuple({*cursor.resets, max(cursor.done, last)}))

        return await self.cursors.change(mailbox, mark) is not None

    async def note_stop(self, mailbox: str) -> None:
        """Makes the holder check the chains of the messages that are in the mailbox now."""
        last = await self.last_seq(mailbox)

        async def mark(cursor: Cursor | None) -> Cursor | None:
            cursor = cursor or Cursor()
            return attrs.evolve(cursor, stopped=last) if last > cursor.stopped else None

        await self.cursors.change(mailbox, mark)

    async def stored_count(self, mailbox: str) -> int:
        """No fewer than are waiting, and cheap."""
        return (await self.stored_counts(mailbox)).get(mailbox, 0)

    async def stored_counts(self, pattern: str) -> dict[str, int]:
        """For each of these mailboxes that has anything stored."""
        state = await self._streams.state(self.stream, self.stream.subject(pattern))
        return {self.stream.key(subject): count for subject, count in state.get("subjects", {}).items()}

    async def waiting_count(self, mailbox: str) -> int:
        """Exact, counting the one that is running. Only a consumer can count from a sequence on."""
        cursor = await self.cursors.get(mailbox) or Cursor()
        config = {
            "filter_subject": self.stream.subject(mailbox),
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": cursor.done + 1,
            "ack_policy": "explicit",
            "mem_storage": True,
            "num_replicas": 1,
        }
        stream = self.stream.name
        try:
            info = await self._streams.api(
                f"CONSUMER.CREATE.{stream}", {"stream_name": stream, "config": config}
            )
        except ApiError:
            # The account has no consumer to spare.
            waiting = self._streams.scan(self.stream, self.stream.subject(mailbox), cursor.done)
            return sum([1 async for _ in waiting])
        await self._streams.api(f"CONSUMER.DELETE.{stream}.{info['name']}")
        return int(info["num_pending"])

    async def waiting_by_owner(self) -> dict[str, int]:
        """How many messages wait or run, by ``Owner.key``."""
        totals: dict[str, int] = {}
        for mailbox, stored in (await self.stored_counts(">")).items():
            cursor = await self.cursors.get(mailbox)
            if cursor is None:
                count = stored
            elif await self.next(mailbox, cursor.done):
                count = 1 if stored == 1 else await self.waiting_count(mailbox)
            else:
                continue
            owner = mailbox.rpartition(".")[0]
            totals[owner] = totals.get(owner, 0) + count
        return totals

    async def ensure_consumer(self, owner: Owner, ack_wait: float) -> Consumer:
        config = {
            "durable_name": owner.consumer,
            "description": owner.name,
            "filter_subject": self.stream.subject(owner.key + ".*"),
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": int(ack_wait * 10**9),
            "max_ack_pending": -1,
            "max_deliver": -1,
        }
        stream = self.stream.name
        info = await self._streams.api(
            f"CONSUMER.DURABLE.CREATE.{stream}.{owner.consumer}", {"stream_name": stream, "config": config}
        )
        delivered = info["delivered"]
        unacknowledged = delivered["stream_seq"] if info["num_ack_pending"] else 0
        return Consumer(delivered["consumer_seq"], unacknowledged, info["config"].get("max_batch"))

    async def agents_floors(self, agents: Iterable[str]) -> dict[Owner, int]:
        """Of these agents, and of removed ones too, whose last turns may still run."""
        floors = {Owner("agent", name): 0 for name in agents}
        return floors | {one.owner: one.floor for one in await self.backlogs() if one.owner.role == "agent"}

    async def backlogs(self) -> list[Backlog]:
        found: list[Backlog] = []
        async for info in self._streams.listed(f"CONSUMER.LIST.{self.stream.name}", "consumers"):
            if name := info["config"].get("description"):
                role: Role = "agent" if info["name"].startswith("agent-") else "channel"
                floor, delivered = info["ack_floor"]["stream_seq"], info["delivered"]["stream_seq"]
                found.append(Backlog(Owner(role, name), floor, delivered, info["num_ack_pending"]))
        return found

    async def trim(self, owner: Owner, through: int) -> None:
        await self._streams.trim(self.stream, self.stream.subject(owner.key + ".*"), through)

    async def trim_mailbox(self, mailbox: str, cursor: Cursor) -> None:
        """Removes what is done, but for the bell that stands for the rest."""
        async for stored in self._streams.scan(self.stream, self.stream.subject(mailbox)):
            if stored.seq <= cursor.done and stored.seq != cursor.bell:
                await self.remove(stored.seq)
            if stored.seq >= cursor.done:
                return

    async def remove(self, seq: int) -> None:
        await self._streams.remove(self.stream, seq)

    async def rewind_cursors(self) -> None:
        """For a stream that has lost its end, or was put back from a backup: it gives those numbers again."""

        async def rewound(cursor: Cursor | None) -> Cursor | None:
            # Read after the cursor, so that it is behind only if the stream really went back.
            end = (await self._streams.state(self.stream))["last_seq"]
            if cursor is None or max(cursor.done, cursor.want) <= end:
                return None
            if cursor.bell > end:
                cursor = attrs.evolve(cursor, bell=0, holder="", attempts=0, offered_until=0.0)
            resets = tuple(min(mark, end) for mark in cursor.resets)
            return attrs.evolve(cursor, done=min(cursor.done, end), want=end, resets=resets)

        with suppress(Unreadable):
            if await rewound(await self.cursors.get(">")):
                for mailbox in [mailbox async for mailbox, _ in self.cursors.items()]:
                    await self.cursors.change(mailbox, rewound)
