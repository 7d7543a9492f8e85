"""A node's link to the servers, on loopback."""

import asyncio
from contextlib import suppress
from functools import partial


class Relay:
    """While it is cut, nothing passes and nobody is told. What was on the way arrives afterwards."""

    def __init__(self):
        self.urls = []
        #: Seconds for which each read is held back.
        self.latency = 0
        self._open = asyncio.Event()
        self._open.set()
        self._listeners = []
        self._links = set()

    async def forward_to(self, port):
        listener = await asyncio.start_server(partial(self._accept, port), "127.0.0.1", 0)
        self._listeners.append(listener)
        self.urls.append(f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}")

    def cut(self):
        self._open.clear()

    def mend(self):
        self._open.set()

    def close(self):
        for listener in self._listeners:
            listener.close()
        for link in self._links:
            link.cancel()

    def _accept(self, port, reader, writer):
        link = asyncio.create_task(self._link(port, reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)

    async def _link(self, port, from_node, to_node):
        try:
            await self._open.wait()
            with suppress(OSError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(self._copy(from_node, to_server), self._copy(from_server, to_node))
        finally:
            to_node.close()

    async def _copy(self, reader, writer):
        try:
            with suppress(OSError):
                while data := await reader.read(2**16):
                    if self.latency:
                        await asyncio.sleep(self.latency)
                    await self._open.wait()
                    writer.write(data)
                    await writer.drain()
            await self._open.wait()
        finally:
            writer.close()
