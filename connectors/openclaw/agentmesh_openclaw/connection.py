"""One socket to the gateway, after its handshake: requests, their responses, and events."""

from __future__ import annotations

import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from agentmesh.connector import AgentError, Reason, Unavailable
from agentmesh_openclaw.frames import Frame, decode, text_at, value_at
from agentmesh_openclaw.handshake import Hello


class ConnectionLost(Exception):
    """The loss of the socket. The gateway may or may not have got the request."""


class Connection:
    """One socket to the gateway after its handshake, which pairs answers with requests."""

    def __init__(self, socket: ClientConnection, hello: Hello) -> None:
        self.hello = hello
        self.closed = False
        self._socket = socket
        self._ids = itertools.count(1)
        self._waiting: dict[str, MemoryObjectSendStream[Frame]] = {}

    async def read(self, on_event: Callable[[Frame], Awaitable[None]] | None = None) -> None:
        """Hands out what arrives, until the socket closes or the gateway misses two of its ticks."""
        try:
            while True:
                with anyio.fail_after(2 * self.hello.tick_seconds):
                    frame = decode(await self._socket.recv())
                if frame.get("type") == "event" and on_event:
                    await on_event(frame)
                elif frame.get("type") == "res" and (waiter := self._waiting.get(text_at(frame, "id"))):
                    with suppress(anyio.WouldBlock):
                        waiter.send_nowait(frame)
        except (ConnectionClosed, TimeoutError):
            return
        finally:
            self.closed = True
            for waiter in self._waiting.values():
                waiter.close()
            await hang_up(self._socket)

    @asynccontextmanager
    async def request(self, method: str, params: Frame) -> AsyncIterator[Callable[[], Awaitable[Frame]]]:
        """Sends a request, and yields a function that waits for its next response: ``agent`` gets two.

        That function raises ``Unavailable`` if the gateway asks us to come back later.
        """
        request_id = str(next(self._ids))
        data = json.dumps({"type": "req", "id": request_id, "method": method, "params": params})
        if len(data) > self.hello.max_frame_bytes:
            # The gateway would close the socket, under every other turn too.
            raise AgentError(
                f"The message and its images take {len(data):,} bytes, and OpenClaw takes at most "
                f"{self.hello.max_frame_bytes:,}. Send less at once.",
                reason=Reason.TOO_LARGE,
            )
        if self.closed:
            raise ConnectionLost
        waiter, responses = anyio.create_memory_object_stream[Frame](2)

        async def next_response() -> Frame:
            response = await responses.receive()
            if value_at(response, "error", "retryable") and not response.get("payload"):
                raise Unavailable(f"OpenClaw takes no turns now: {text_at(response, 'error', 'message')}")
            return response

        self._waiting[request_id] = waiter
        try:
            with waiter, responses:
                await self._socket.send(data)
                yield next_response
        except (ConnectionClosed, anyio.EndOfStream):
            self.closed = True
            raise ConnectionLost from None
        finally:
            del self._waiting[request_id]

    async def close(self) -> None:
        await hang_up(self._socket)

    async def call(self, method: str, params: Frame) -> Frame:
        """The payload of the response; empty if the gateway refused."""
        async with self.request(method, params) as next_response:
            payload = (await next_response()).get("payload")
        return payload if isinstance(payload, dict) else {}


async def hang_up(socket: ClientConnection) -> None:
    """Closes politely if the other side plays along, also while being cancelled."""
    with anyio.move_on_after(1, shield=True):
        await socket.close()
    socket.transport.abort()
