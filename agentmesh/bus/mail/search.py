"""Finds a message by its id, when nobody knows its mailbox."""

from __future__ import annotations

from collections import deque

from nats.aio.msg import Msg

from agentmesh.bus.mail.mailboxes import posting_id
from agentmesh.bus.nats.layout import Stream
from agentmesh.bus.nats.streams import ApiError, Streams
from agentmesh.bus.nats.wire import NoAnswer, Wire
from agentmesh.tasks import Flag

_HEADERS_AT_ONCE = 10_000
_TIMEOUT = 10.0


async def candidates(
    wire: Wire, streams: Streams, mail: Stream, pattern: str, id: str
) -> list[tuple[str, int]]:
    """Where it may be, by mailbox and sequence. The server sends headers in bulk, and no content."""
    config = {
        "filter_subject": mail.subject(pattern),
        "headers_only": True,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        # It then goes by itself, however this ends.
        "inactive_threshold": int(_TIMEOUT * 10**9),
    }
    try:
        info = await streams.api(f"CONSUMER.CREATE.{mail.name}", {"stream_name": mail.name, "config": config})
    except ApiError:
        # The account has no consumer to spare, so it may be any of them.
        return [
            (mail.key(stored.subject), stored.seq)
            async for stored in streams.scan(mail, mail.subject(pattern))
        ]
    batch = min(_HEADERS_AT_ONCE, info["config"].get("max_batch", _HEADERS_AT_ONCE))
    consumer = f"{mail.name}.{info['name']}"
    inbox, arrived, heard = wire.client.new_inbox(), Flag(), deque[Msg]()

    def hear(message: Msg) -> None:
        heard.append(message)
        arrived.set()

    async def search() -> list[tuple[str, int]]:
        pull = b'{"batch":%d,"no_wait":true}' % batch
        # What was saved from a damaged stream has lost its id.
        nameless: list[tuple[str, int]] = []
        while True:
            await wire.publish(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}", pull, reply=inbox)
            for _ in range(batch):
                while not heard:
                    if not await arrived.wait(_TIMEOUT):
                        raise NoAnswer("NATS did not list the waiting messages in time.")
                message = heard.popleft()
                headers = message.headers or {}
                if not message.reply:
                    if headers.get("Status") in ("404", "408"):
                        return nameless
                    raise NoAnswer("NATS broke off its list of the waiting messages.")
                mailbox = mail.key(message.subject)
                if "Nats-Msg-Id" not in headers:
                    nameless.append((mailbox, message.metadata.sequence.stream))
                elif headers["Nats-Msg-Id"] == posting_id(mailbox, id):
                    return [(mailbox, message.metadata.sequence.stream)]

    async with wire.subscription(inbox, hear):
        found = await search()
    await wire.publish(f"$JS.API.CONSUMER.DELETE.{consumer}", reply=inbox)
    return found
