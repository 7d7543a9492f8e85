"""A stand-in for DingTalk, with one app and one group. test_fake.py has the official SDK agree with it."""

import json
import secrets
import time
from contextlib import asynccontextmanager

from aiohttp import web

TOPIC = "/v1.0/im/bot/messages/get"
ANN, BOB, STRANGER = "0147328602", "manager7675", "stranger1"
GROUP, ROBOT = "cid6Ke+BBLov/iMy1A==", "$:LWCP_v1:$robot"
TEMPLATES = {
    "sampleText": {"content"},
    "sampleMarkdown": {"title", "text"},
    "sampleImageMsg": {"photoURL"},
    "sampleFile": {"mediaId", "fileName", "fileType"},
}
UPLOAD_TYPES = {
    "image": (".jpg", ".gif", ".png", ".bmp"),
    "file": (".doc", ".docx", ".xls", ".xlsx", ".ppt", ".pptx", ".zip", ".pdf", ".rar"),
}


class Refused(Exception):
    def __init__(self, status, code):
        self.status, self.code = status, code


def now():
    return int(time.time() * 1000)


class FakeDingTalk:
    def __init__(self):
        self.client_id, self.secret = "dingfake0123456789ab", secrets.token_urlsafe(48)
        #: What no log may hold.
        self.keys = [self.secret]
        self.tokens, self.tickets, self.sockets, self.connections = set(), set(), [], 0
        self.has_scope = True
        #: By the frame's id.
        self.acks = {}
        self.files, self.uploads = {}, {}
        #: The chat, the template and the parameters of each post.
        self.posts = []
        #: The chats that are over their rate limit.
        self.limited = set()
        self.calls, self.faults = [], []
        #: Awaited with each request, before and after its work. They may wait, or raise ``Refused``.
        self.before = self.after = None

    @asynccontextmanager
    async def serving(self):
        app = web.Application(middlewares=[self._around], client_max_size=2**25)
        app.add_routes(
            [
                web.post("/v1.0/oauth2/accessToken", self._give_token),
                web.post("/v1.0/gateway/connections/open", self._give_ticket),
                web.get("/connect", self._stream),
                web.post("/v1.0/robot/oToMessages/batchSend", self._to_people),
                web.post("/v1.0/robot/groupMessages/send", self._to_group),
                web.post("/v1.0/robot/messageFiles/download", self._locate),
                web.get("/storage/{code}.file", self._hand_over),
                web.post("/media/upload", self._upload),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    def message(self, sender, text=None, *, group=None, **more):
        """In a group, DingTalk has taken the robot's mention out, and left its space."""
        message = {
            "msgId": f"msg{secrets.token_urlsafe(12)}==",
            "conversationId": group or f"cid{sender}==",
            "conversationType": "2" if group else "1",
            "chatbotUserId": ROBOT,
            "robotCode": self.client_id,
            "senderId": f"$:LWCP_v1:${sender}",
            "senderStaffId": sender,
            "senderNick": "小钉",
            "createAt": now(),
            "sessionWebhook": f"{self.url}/robot/sendBySession?session={self._new_key()}",
            "sessionWebhookExpiredTime": now() + 5_400_000,
        }
        if group:
            message |= {"isInAtList": True, "atUsers": [{"dingtalkId": ROBOT}]}
        if text is not None:
            message |= {"msgtype": "text", "text": {"content": f" {text}" if group else text}}
        return message | more

    def hold(self, data, media_type="application/octet-stream"):
        code = secrets.token_hex(8)
        self.files[code] = data, media_type
        return code

    async def push(self, data, topic=TOPIC, type="CALLBACK"):
        """Returns the frame's id, which is new each time."""
        id = secrets.token_hex(8)
        headers = {"topic": topic, "contentType": "application/json", "time": str(now())}
        headers |= {} if topic == "disconnect" else {"messageId": id}
        frame = {"specVersion": "1.0", "type": type, "headers": headers, "data": json.dumps(data)}
        await self.sockets[-1][0].send_json(frame)
        return id

    def cut(self):
        self.sockets.pop()[1].abort()

    def _new_key(self):
        self.keys.append(secrets.token_hex(16))
        return self.keys[-1]

    @web.middleware
    async def _around(self, request, handler):
        self.calls.append(request.path)
        try:
            if self.before:
                await self.before(request)
            answer = await handler(request)
            if self.after:
                await self.after(request)
        except Refused as refused:
            body = {"code": refused.code, "message": "不行", "requestid": "1"}
            return web.json_response(body, status=refused.status)
        except (KeyError, ValueError, AssertionError) as fault:
            self.faults.append((request.path, fault))
            raise
        return web.json_response(answer) if isinstance(answer, dict) else answer

    async def _give_token(self, request):
        body = await request.json()
        if (body["appKey"], body["appSecret"]) != (self.client_id, self.secret):
            raise Refused(400, "invalidClientIdOrSecret")
        self.tokens.add(token := self._new_key())
        return {"accessToken": token, "expireIn": 7200}

    async def _give_ticket(self, request):
        body = await request.json()
        if (body["clientId"], body["clientSecret"]) != (self.client_id, self.secret):
            raise Refused(401, "authFailed")
        assert body["subscriptions"] == [{"type": "CALLBACK", "topic": TOPIC}]
        self.tickets.add(ticket := f"{self._new_key()}+/=")
        return {"endpoint": f"{self.url.replace('http', 'ws')}/connect", "ticket": ticket}

    async def _stream(self, request):
        self.tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(entry := (socket, request.transport))
        self.connections += 1
        async for frame in socket:
            if frame.type == web.WSMsgType.TEXT:
                ack = frame.json()
                assert (ack["code"], ack["headers"]["contentType"]) == (200, "application/json")
                self.acks[ack["headers"].get("messageId")] = json.loads(ack["data"])
        if entry in self.sockets:
            self.sockets.remove(entry)
        return socket

    async def _from_the_robot(self, request):
        if request.headers["x-acs-dingtalk-access-token"] not in self.tokens:
            raise Refused(400, "InvalidAuthentication")
        if not self.has_scope:
            raise Refused(403, "Forbidden.AccessDenied.AccessTokenPermissionDenied")
        body = await request.json()
        assert body["robotCode"] == self.client_id
        return body

    def _post(self, chat, body):
        parameters = json.loads(body["msgParam"])
        assert len(body) == 4 and len(body["msgParam"].encode()) <= 15_000
        assert set(parameters) == TEMPLATES[body["msgKey"]] and all(parameters.values())
        self.posts.append((chat, body["msgKey"], parameters))
        return {"processQueryKey": secrets.token_hex(8)}

    async def _to_people(self, request):
        body = await self._from_the_robot(request)
        (person,) = body["userIds"]
        if person not in (ANN, BOB, STRANGER):
            return {"invalidStaffIdList": [person]}
        return {"flowControlledStaffIdList": [person]} if person in self.limited else self._post(person, body)

    async def _to_group(self, request):
        body = await self._from_the_robot(request)
        if body["openConversationId"] != GROUP:
            raise Refused(400, "invalid.openConversationId")
        return self._post(GROUP, body)

    async def _locate(self, request):
        code = (await self._from_the_robot(request))["downloadCode"]
        if code not in self.files:
            raise Refused(400, "invalidParameter.robotCode.downloadCode")
        return {"downloadUrl": f"{self.url}/storage/{code}.file?Expires=1&Signature={self._new_key()}"}

    async def _hand_over(self, request):
        assert request.query["Signature"] in self.keys
        assert "x-acs-dingtalk-access-token" not in request.headers
        data, media_type = self.files[request.match_info["code"]]
        return web.Response(body=data, content_type=media_type)

    async def _upload(self, request):
        if request.query["access_token"] not in self.tokens:
            return {"errcode": 40014, "errmsg": "不合法的access_token"}
        form = await request.post()
        with form["media"].file as file:
            data = file.read()
        if not form["media"].filename.endswith(UPLOAD_TYPES[form["type"]]):
            return {"errcode": 40005, "errmsg": "不合法的文件类型"}
        self.uploads[id := f"@{secrets.token_hex(8)}"] = data
        return {"errcode": 0, "errmsg": "ok", "type": form["type"], "media_id": id}
