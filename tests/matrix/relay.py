"""Stands between the bot and Synapse, for the faults that a sound server never shows."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, unquote, urlsplit

import httpx


class HangUp(Exception):
    pass


class Relay:
    def __init__(self, upstream):
        self._upstream, self._connections, self._posts = upstream, set(), set()
        self._injected = asyncio.Queue()
        #: Each gets the method and the path, and may return a status and a body to answer with.
        self.before = []
        #: Each gets those and the response. It may raise HangUp.
        self.after = []
        self.targets = []

    def cut(self):
        for connection in self._connections:
            connection.cancel()

    async def inject(self, room, *events):
        """Returns once the bot has been given these, as a batch of their own."""
        self._injected.put_nowait({room: {"timeline": {"events": events}}})
        await self._injected.join()

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with suppress(HangUp, ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                status, answer = await self._answer(*first.split()[:2], headers, body)
                answer = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                writer.write(b"HTTP/1.1 %d \r\ncontent-length: %d\r\n\r\n%b" % (status, len(answer), answer))
        writer.transport.abort()

    async def _answer(self, method, target, headers, body):
        self.targets.append(target)
        path, query = unquote(urlsplit(target).path), parse_qs(urlsplit(target).query)
        for hook in self.before:
            if answer := hook(method, path):
                return answer
        passing = asyncio.ensure_future(self._upstream.request(method, target, headers=headers, content=body))
        if "since" in query:
            injection = asyncio.ensure_future(self._injected.get())
            try:
                await asyncio.wait([passing, injection], return_when=asyncio.FIRST_COMPLETED)
            finally:
                passing.cancel(), injection.cancel()
            if injection.done():
                self._injected.task_done()
                return 200, {"next_batch": query["since"][0], "rooms": {"join": injection.result()}}
        else:
            self._posts.add(passing)
        response = await asyncio.shield(passing)
        for hook in self.after:
            hook(method, path, response)
        return response.status_code, response.content


@asynccontextmanager
async def relaying(url):
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=120) as upstream:
        relay = Relay(upstream)
        async with await asyncio.start_server(relay._serve, "127.0.0.1", 0) as server:
            relay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield relay
            finally:
                relay.cut()
                # Tests share rooms, so no post may arrive during the next.
                await asyncio.gather(*relay._posts, return_exceptions=True)
