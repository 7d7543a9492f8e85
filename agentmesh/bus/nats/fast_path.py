"""Cheaper ways to send and receive than nats-py's own, which cost a turn more than its routing does.

They use nats-py's private parts, and correct nothing. Without ``try_publish`` an echo turn takes 10% more
instructions, and without ``listen`` 7%. test_fast_path.py fails once nats-py's own way is about as cheap.
"""

from __future__ import annotations

import asyncio
import contextvars
import re
from collections.abc import Callable

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

#: The server counts headers towards its limit for a message.
ROOM_FOR_HEADERS = 4096

_BLANK = re.compile(r"\s")
# Past this the link is behind. `publish` takes over, and makes senders wait once its buffer is full.
_MOST_BUFFERED = 2**20

Header = dict[str, str]


class FastClient(Client):
    """A client that can send without a coroutine, and receive without a queue."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Callable[[Msg], object]] = {}

    def try_publish(self, subject: str, data: bytes, reply: str = "", header: Header | None = None) -> bool:
        """Buffers an ordinary message at once. If False, nothing was done, and it takes ``publish``."""
        queue, flusher = self._flush_queue, self._flusher_task
        if (
            self._status != self.CONNECTED
            or queue is None
            or flusher is None
            or flusher.done()
            or self._pending_data_size > _MOST_BUFFERED
            or len(data) > self._max_payload - ROOM_FOR_HEADERS
            or _BLANK.search(subject + reply + "".join(header.values()) if header else subject + reply)
        ):
            return False
        if header:
            lines = "".join([f"{name}: {value}\r\n" for name, value in header.items()])
            block = f"NATS/1.0\r\n{lines}\r\n".encode()
            head = f"HPUB {subject} {reply} {len(block)} {len(block) + len(data)}\r\n".encode() + block
        else:
            head = f"PUB {subject} {reply} {len(data)}\r\n".encode()
        frame = head + data + b"\r\n"
        self._pending.append(frame)
        self._pending_data_size += len(frame)
        if queue.empty():
            queue.put_nowait(asyncio.Future())
        return True

    async def listen(self, subject: str, callback: Callable[[Msg], object]) -> Subscription:
        """Subscribes with no queue and no task between. Only a message with no data has its headers read."""
        # Before subscribing, so that no message can get in ahead of it.
        sid, context = self._sid + 1, contextvars.copy_context()
        self._listeners[sid] = lambda message: context.run(callback, message)
        try:
            return await self.subscribe(subject)
        except BaseException:
            del self._listeners[sid]
            raise

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        # Every way to unsubscribe ends here, so no listener outlives its subscription.
        self._listeners.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # The base parses every header, and hands each message through a queue to a task.
        listener = self._listeners.get(sid)
        if listener is None:
            await super()._process_msg(sid, subject, reply, data, headers)
            return
        try:
            status = await self._process_headers(headers) if headers and not data else None
            listener(Msg(self, subject.decode(), reply.decode(), data, status))
        except Exception as error:
            # It would end the loop that reads the socket.
            await self._error_cb(error)
