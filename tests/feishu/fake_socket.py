"""The long connection of the stand-in. Its frames go through Google's protobuf, not the connector's."""

import itertools
import json
import secrets

from aiohttp import web
from google.protobuf import descriptor_pb2, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def _frame_class():
    file = descriptor_pb2.FileDescriptorProto(name="frame.proto", package="fake")
    needed, optional = Field.LABEL_REQUIRED, Field.LABEL_OPTIONAL
    header, frame = file.message_type.add(name="Header"), file.message_type.add(name="Frame")
    for number, name in enumerate(["key", "value"], 1):
        header.field.add(name=name, number=number, label=needed, type=Field.TYPE_STRING)
    for number, name in enumerate(["SeqID", "LogID", "service", "method"], 1):
        type = Field.TYPE_UINT64 if number < 3 else Field.TYPE_INT32
        frame.field.add(name=name, number=number, label=needed, type=type)
    frame.field.add(name="headers", number=5, label=Field.LABEL_REPEATED, type_name=".fake.Header")
    frame.field.add(name="payload_type", number=7, label=optional, type=Field.TYPE_STRING)
    frame.field.add(name="payload", number=8, label=optional, type=Field.TYPE_BYTES)
    return message_factory.GetMessages([file])["fake.Frame"]


Frame = _frame_class()
SERVICE = 33554678


def frame_of(payload, sequence=2**64 - 1, method=1, **headers):
    pairs = [{"key": key, "value": str(value)} for key, value in headers.items()]
    numbers = {"SeqID": sequence, "LogID": 2**63, "service": SERVICE, "method": method}
    return Frame(**numbers, headers=pairs, payload_type="json", payload=payload).SerializeToString()


class LongConnection:
    """An event that finds no socket is lost, which is the worst that Feishu may do."""

    def __init__(self, feishu):
        self.feishu = feishu
        self.sockets, self.tickets, self.connections, self.pings = {}, set(), 0, 0
        #: By the number of the delivery.
        self.acknowledged = {}
        self.settings = {"PingInterval": 90, "ReconnectCount": 0, "ReconnectInterval": 1, "ReconnectNonce": 0}
        self._sequence, self._awaited = itertools.count(1), {}

    async def endpoint(self, request):
        keys = await request.json()
        if (keys["AppID"], keys["AppSecret"]) != (self.feishu.app_id, self.feishu.secret):
            return web.json_response({"code": 514, "msg": "auth failed", "data": {"URL": ""}})
        self.tickets.add(ticket := secrets.token_hex(12))
        self.feishu.keys.append(ticket)
        url = f"ws{self.feishu.url[4:]}/ws/v2?device_id=7&service_id={SERVICE}&ticket={ticket}"
        return web.json_response({"code": 0, "data": {"URL": url, "ClientConfig": self.settings}})

    async def attend(self, request):
        self.tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        self.sockets[socket] = request.transport
        self.connections += 1
        try:
            async for received in socket:
                if received.type == web.WSMsgType.BINARY:
                    await self._take(socket, Frame.FromString(received.data))
        except ConnectionError:
            pass
        finally:
            self.sockets.pop(socket, None)
        return socket

    async def _take(self, socket, frame):
        assert frame.IsInitialized() and frame.service == SERVICE
        headers = {header.key: header.value for header in frame.headers}
        if frame.method == 0:
            assert headers == {"type": "ping"}
            self.pings += 1
            await socket.send_bytes(frame_of(json.dumps(self.settings).encode(), method=0, type="pong"))
        else:
            assert self._awaited.pop(headers["message_id"]) == (socket, frame.SeqID)
            self.acknowledged[headers["message_id"]] = json.loads(frame.payload)

    async def push(self, type, event, pieces=1):
        header = {"event_id": secrets.token_hex(16), "event_type": type, "app_id": self.feishu.app_id}
        whole = {"schema": "2.0", "header": header, "event": event}
        return await self.push_bytes(json.dumps(whole, ensure_ascii=False).encode(), pieces)

    async def push_bytes(self, data, pieces=1):
        """Returns the number of the delivery. The last piece goes first."""
        id = str(next(self._sequence))
        for socket in [*self.sockets][:1]:
            for index in reversed(range(pieces)):
                piece = data[index * len(data) // pieces : (index + 1) * len(data) // pieces]
                self._awaited[id] = (socket, sequence := next(self._sequence))
                headers = {"type": "event", "message_id": id, "trace_id": id, "sum": pieces, "seq": index}
                await socket.send_bytes(frame_of(piece, sequence, **headers))
        return id

    def cut(self):
        while self.sockets:
            self.sockets.popitem()[1].abort()
