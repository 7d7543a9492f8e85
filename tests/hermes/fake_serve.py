"""A stand-in for ``hermes serve``, in the shape of frames captured from 0.19.0, for what that won't do."""

import json
from contextlib import asynccontextmanager, suppress

import anyio
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.waiting import until


class FakeServe:
    """``script(peer)`` plays each turn. ``results`` may replace what a method returns."""

    def __init__(self, script):
        self.script = script
        self.results = {}
        self.frames = []
        self.sessions = 0
        self.refusing = False
        self.url = None

    def calls(self, method):
        return [frame["params"] for frame in self.frames if frame.get("method") == method]

    def admit(self, socket, request):
        return socket.respond(403, "") if self.refusing else None

    async def handle(self, socket):
        peer = Peer(self, socket)

        async def play():
            with suppress(ConnectionClosed):
                await self.script(peer)

        async with anyio.create_task_group() as tasks:
            with suppress(ConnectionClosed):
                await peer.event("gateway.ready", skin={})
                async for message in socket:
                    self.frames.append(frame := json.loads(message))
                    if "method" in frame:
                        await peer.send(id=frame["id"], result=self._result(peer, frame))
                    if frame.get("method") == "prompt.submit":
                        tasks.start_soon(play)
            tasks.cancel_scope.cancel()

    def _result(self, peer, frame):
        result = {}
        match frame["method"]:
            case "session.create":
                self.sessions += 1
                peer.session = f"live-{self.sessions}"
                result = {"session_id": peer.session, "stored_session_id": f"stored-{self.sessions}"}
            case "session.resume":
                stored = frame["params"]["session_id"]
                peer.session = stored.replace("stored", "live")
                result = {"session_id": peer.session, "session_key": stored, "running": False, "messages": []}
            case "prompt.submit":
                result = {"status": "streaming"}
        return result | self.results.get(frame["method"], {})


class Peer:
    """The server's end of one socket."""

    def __init__(self, server, socket):
        self.server, self.socket, self.session = server, socket, None

    async def send(self, **frame):
        await self.socket.send(json.dumps({"jsonrpc": "2.0"} | frame))

    async def event(self, type, **payload):
        await self.send(method="event", params={"type": type, "session_id": self.session, "payload": payload})

    async def complete(self, text, status="complete"):
        await self.event("message.complete", text=text, status=status)

    async def request(self, method, **params):
        """Asks as versions after 0.19 do, and returns the answering frame."""
        await self.send(id="srq-7", method=method, params={"session_id": self.session} | params)
        return (await until(lambda: [frame for frame in self.server.frames if frame["id"] == "srq-7"]))[0]


@asynccontextmanager
async def fake_serve(script=None, **options):
    fake = FakeServe(script)
    async with serve(fake.handle, "127.0.0.1", 0, **{"process_request": fake.admit} | options) as server:
        scheme = "wss" if "ssl" in options else "ws"
        fake.url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield fake
