"""A TCP relay in front of a real gateway, to cut sockets and to act as a reverse proxy."""

from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream

GONE = (OSError, anyio.BrokenResourceError, anyio.EndOfStream, anyio.IncompleteRead)


class Relay:
    def __init__(self, port, gateway_port, header):
        self.url = f"ws://127.0.0.1:{port}"
        self.connections = 0
        #: While False, new sockets are closed at once.
        self.open = True
        #: While True, the next bytes from a client are lost, and its socket with them.
        self.lose_next_request = False
        self._gateway_port = gateway_port
        self._header = header
        self._sockets = []

    def cut(self, *, stay_closed=False):
        self.open = not stay_closed
        while self._sockets:
            self._sockets.pop().cancel()

    async def serve(self, client):
        with suppress(*GONE):
            async with client:
                if not self.open:
                    return
                self.connections += 1
                requests = BufferedByteReceiveStream(client)
                head = await requests.receive_until(b"\r\n\r\n", 65536)
                async with await anyio.connect_tcp("127.0.0.1", self._gateway_port) as gateway:
                    await gateway.send(head + self._header + b"\r\n\r\n")
                    async with anyio.create_task_group() as tasks:
                        self._sockets.append(tasks.cancel_scope)
                        tasks.start_soon(self._copy, requests, gateway, tasks.cancel_scope)
                        tasks.start_soon(self._copy, gateway, client, tasks.cancel_scope)

    async def _copy(self, source, target, scope):
        with suppress(*GONE):
            async for data in source:
                if self.lose_next_request and isinstance(source, BufferedByteReceiveStream):
                    self.lose_next_request = False
                    break
                await target.send(data)
        scope.cancel()


@asynccontextmanager
async def relay_to(gateway, *, forwarded_for=None):
    header = f"\r\nX-Forwarded-For: {forwarded_for}".encode() if forwarded_for else b""
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        relay = Relay(listener.extra(SocketAttribute.local_port), gateway.port, header)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, relay.serve)
            yield relay
            tasks.cancel_scope.cancel()
