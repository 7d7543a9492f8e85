"""The gateway of the stand-in for Discord: sessions, heartbeats, intents and replay."""

import json
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

MESSAGE_CONTENT = 1 << 15


@dataclass
class Session:
    intents: int
    socket: web.WebSocketResponse | None
    frames: list = field(default_factory=list)


class Gateway:
    def __init__(self, discord):
        self.discord = discord
        self.sessions = {}
        #: The op of each identify and resume.
        self.greetings = []
        self.beats = []
        self.interval_ms = 41_250
        self.is_mute = self.is_refusing = False
        self._requests = {}

    @property
    def sockets(self):
        return [session.socket for session in self.sessions.values() if session.socket is not None]

    async def serve(self, request):
        if self.is_refusing:
            return web.Response(status=503)
        socket = web.WebSocketResponse(compress=False, timeout=1)
        await socket.prepare(request)
        self._requests[socket] = request
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": self.interval_ms}})
        while (frame := await socket.receive()).type == WSMsgType.TEXT:
            await self._take(socket, **json.loads(frame.data))
        for id, session in list(self.sessions.items()):
            if session.socket is socket:
                session.socket = None
                if frame.type == WSMsgType.CLOSE and frame.data in (1000, 1001):
                    del self.sessions[id]
        return socket

    async def _take(self, socket, op, d):
        if op == 1:
            self.beats.append(d)
            if not self.is_mute:
                await socket.send_json({"op": 11, "d": None})
            return
        self.greetings.append(op)
        if d["token"] != self.discord.token:
            await socket.close(code=4004)
        elif op == 6:
            await self._resume(socket, self.sessions.get(d["session_id"]), d["seq"])
        elif d["intents"] & MESSAGE_CONTENT and not self.discord.flags:
            await socket.close(code=4014)
        else:
            id, discord = self.discord.new_id(), self.discord
            session = self.sessions[id] = Session(d["intents"], socket)
            ready = {
                "v": 10,
                "user": discord.bot,
                "guilds": [{"id": discord.guild, "unavailable": True}],
                "session_id": id,
                "resume_gateway_url": discord.gateway_url,
                "application": {"id": discord.bot["id"], "flags": discord.flags},
            }
            await self._send(session, "READY", ready)
            await self._send(session, "GUILD_CREATE", discord.whole_guild())

    async def _resume(self, socket, session, seen):
        if session is None:
            await socket.send_json({"op": 9, "d": False})
            return
        session.socket = socket
        for frame in session.frames[seen:]:
            await socket.send_json(frame)
        await self._send(session, "RESUMED", {})

    async def dispatch(self, name, data):
        for session in list(self.sessions.values()):
            await self._send(session, name, data)

    async def _send(self, session, name, data):
        session.frames.append({"op": 0, "t": name, "s": len(session.frames) + 1, "d": data})
        if session.socket is not None:
            try:
                await session.socket.send_json(session.frames[-1])
            except ConnectionError:
                session.socket = None

    def cut(self, *, resumable=True):
        for session in self.sessions.values():
            if session.socket is not None:
                self._requests[session.socket].transport.abort()
                session.socket = None
        if not resumable:
            self.sessions.clear()
