"""A SOCKS5 proxy that takes every host to be this machine's loopback."""

import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def socks_proxy():
    """Yields its address, and the list of the hosts that it is asked for."""
    hosts = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(b"\5\0")
        kind = (await reader.readexactly(4))[3]
        hosts.append(await reader.readexactly({1: 4, 4: 16}.get(kind) or (await reader.readexactly(1))[0]))
        port = int.from_bytes(await reader.readexactly(2))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", hosts
