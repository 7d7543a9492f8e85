"""A stand-in for Feishu's open API, with one app. test_fake.py holds it against the official SDK."""

import copy
import json
import secrets
import time
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from tests.feishu.fake_socket import LongConnection

ANN, BOB, EVE, ROBOT, BOT, GROUP = "ou_ann", "ou_bob", "ou_eve", "ou_robot", "ou_bot", "oc_group"
NAMES = {ANN: "Ann", BOB: "Bob", EVE: "Eve", ROBOT: "Robot", BOT: "团队 Bot", "ou_beta": "Beta"}
SCOPES = (
    "im:message:send_as_bot",
    "im:message.p2p_msg:readonly",
    "im:message.group_at_msg:readonly",
    "im:message.group_msg",
    "im:message.group_at_msg.include_bot:readonly",
    "im:message:readonly",
    "im:resource",
)


class Refused(Exception):
    """An answer with a code of Feishu's."""

    def __init__(self, code, status=400, headers=None):
        self.response = web.json_response({"code": code, "msg": "refused"}, status=status, headers=headers)


def direct(person):
    return f"oc_with_{person}"


def ok(**data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


class FakeFeishu:
    def __init__(self):
        self.app_id, self.secret = "cli_a1b2c3d4e5f60718", secrets.token_hex(16)
        self.socket = LongConnection(self)
        self.scopes, self.bot = set(SCOPES), {"activate_status": 2, "app_name": NAMES[BOT], "open_id": BOT}
        self.tokens, self.keys, self.faults, self.calls = set(), [self.secret], [], []
        #: Messages as they are now, and each state of the bot's that people have seen.
        self.messages, self.shown = {}, []
        self.files, self.limited, self.page_size, self.max_file = {}, set(), 50, 30 * 2**20
        #: The methods whose next call is carried out and gets no answer; and refusals, by method and path.
        self.unanswered, self.refusals = [], {}
        self.downloads_go_on = anyio.Event()
        self.downloads_go_on.set()
        self._uuids, self._milliseconds = {}, 0

    @asynccontextmanager
    async def serving(self):
        app, messages = web.Application(middlewares=[self._guard]), "/open-apis/im/v1/messages"
        app.add_routes(
            [
                web.post("/callback/ws/endpoint", self.socket.endpoint),
                web.get("/ws/v2", self.socket.attend),
                web.post("/open-apis/auth/v3/tenant_access_token/internal", self._token),
                web.get("/open-apis/bot/v3/info", self._bot),
                web.get("/open-apis/application/v6/scopes", self._scopes),
                web.post("/open-apis/im/v1/{kind:image|file}s", self._upload),
                web.get(messages, self._list),
                web.post(messages, self._send),
                web.post(messages + "/{id}/reply", self._send),
                web.get(messages + "/{id}", self._get),
                web.put(messages + "/{id}", self._edit),
                web.patch(messages + "/{id}", self._edit),
                web.delete(messages + "/{id}", self._recall),
                web.get(messages + "/{id}/resources/{key}", self._download),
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

    @web.middleware
    async def _guard(self, request, handler):
        self.calls.append(call := (request.method, request.path))
        try:
            if self.refusals.get(call):
                raise self.refusals[call].pop()
            needs_token = request.path.startswith("/open-apis") and "/auth/" not in request.path
            if needs_token and request.headers["Authorization"].removeprefix("Bearer ") not in self.tokens:
                raise Refused(99991663)
            response = await handler(request)
        except Refused as refused:
            return refused.response
        except (AssertionError, LookupError, ValueError) as fault:
            self.faults.append((call, fault))
            raise
        if request.method in self.unanswered:
            self.unanswered.remove(request.method)
            request.transport.abort()
        return response

    async def _token(self, request):
        keys = await request.json()
        if (keys["app_id"], keys["app_secret"]) != (self.app_id, self.secret):
            raise Refused(10014, 200)
        self.tokens.add(token := f"t-{secrets.token_hex(16)}")
        self.keys.append(token)
        return web.json_response({"code": 0, "msg": "ok", "tenant_access_token": token, "expire": 7200})

    async def _bot(self, request):
        return web.json_response({"code": 0, "msg": "ok", "bot": self.bot})

    async def _scopes(self, request):
        status = {name: 1 if name in self.scopes else 2 for name in SCOPES}
        return ok(
            scopes=[{"scope_name": it, "grant_status": status[it], "scope_type": "tenant"} for it in status]
        )

    async def _upload(self, request):
        # The SDK gives the file's part no filename, so request.post() would take it for text.
        form = {part.name: bytes(await part.read()) async for part in await request.multipart()}
        data = form[kind := request.match_info["kind"]]
        assert form[f"{kind}_type"] == {"image": b"message", "file": b"stream"}[kind]
        if len(data) > self.max_file or (kind == "image" and not data.startswith(b"\x89PNG")):
            raise Refused(234006 if len(data) > self.max_file else 234011)
        name = form["file_name"].decode() if kind == "file" else "image"
        return ok(**{f"{kind}_key": self.add_file(data, name)})

    async def _download(self, request):
        await self.downloads_go_on.wait()
        key = request.match_info["key"]
        if key not in self.files or key not in self._message(request)["body"]["content"]:
            raise Refused(234003)
        name, data = self.files[key]
        assert request.query["type"] == ("image" if name == "image" else "file")
        return web.Response(
            body=data, content_type="image/jpeg" if name == "image" else "application/octet-stream"
        )

    def _message(self, request):
        if (message := self.messages.get(request.match_info["id"])) is None or message["deleted"]:
            raise Refused(230011)
        return message

    def _as_read(self, message, request):
        sender = message["sender"]
        if request.query.get("with_sender_name", "").lower() == "true":
            sender = sender | {"sender_name": NAMES.get(sender["id"], NAMES[BOT])}
        return message | {"sender": sender}

    async def _get(self, request):
        message = self._message(request)
        inner = [it for it in self.messages.values() if it.get("upper_message_id") == message["message_id"]]
        return ok(items=[self._as_read(each, request) for each in (message, *inner)])

    async def _list(self, request):
        query, chat = request.query, request.query["container_id"]
        assert query["container_id_type"] == "chat" and int(query["page_size"]) <= 50
        if not chat.startswith("oc_with_") and (chat != GROUP or "im:message.group_msg" not in self.scopes):
            raise Refused(230027 if chat == GROUP else 230002)
        found = [
            self._as_read(each, request)
            for each in self.messages.values()
            if each["chat_id"] == chat
            and int(each["create_time"]) >= 1000 * int(query.get("start_time", 0))
            and not (each.get("thread_id") and each.get("root_id"))
        ]
        start = int(query.get("page_token", 0))
        end = start + min(self.page_size, int(query["page_size"]))
        return ok(items=found[start:end], has_more=end < len(found), page_token=str(end))

    async def _body(self, request, chat):
        if chat in self.limited:
            raise Refused(99991400, 429, {"x-ogw-ratelimit-reset": "20"})
        if request.content_length > 30_000:
            raise Refused(230025)
        body = await request.json()
        assert isinstance(json.loads(body["content"]), dict)
        return body

    async def _send(self, request):
        parent = self._message(request) if request.match_info else None
        if parent:
            chat = parent["chat_id"]
        else:
            to = (await request.json())["receive_id"]
            assert request.query["receive_id_type"] == {"oc_": "chat_id", "ou_": "open_id"}[to[:3]]
            chat = to if to.startswith("oc_") else direct(to)
        body = await self._body(request, chat)
        assert len(body["uuid"]) <= 50
        if body["uuid"] not in self._uuids:
            content, in_thread = json.loads(body["content"]), body.get("reply_in_thread")
            message = self.write(BOT, chat, body["msg_type"], content, parent=parent, in_thread=in_thread)
            self._uuids[body["uuid"]] = message
            self.shown.append(copy.deepcopy(message))
        return ok(**self._uuids[body["uuid"]])

    async def _edit(self, request):
        message = self._message(request)
        body = await self._body(request, message["chat_id"])
        if request.method == "PATCH":
            for card in (message["body"]["content"], body["content"]):
                assert json.loads(card)["config"]["update_multi"]
        else:
            assert body["msg_type"] == message["msg_type"] == "post"
            if len(self.versions(message)) > 20:
                raise Refused(230072)
        message |= {"body": {"content": body["content"]}, "updated": True}
        self.shown.append(copy.deepcopy(message))
        return ok()

    async def _recall(self, request):
        self._message(request)["deleted"] = True
        return ok()

    def versions(self, message):
        return [each for each in self.shown if each["message_id"] == message["message_id"]]

    def add_file(self, data, name="image"):
        self.files[key := f"v3_{secrets.token_hex(4)}-g"] = name, data
        return key

    def write(self, sender, chat, type, content, *, mentions=(), parent=None, in_thread=False):
        """Adds a message to a chat, with no event. Mention N has the key @_user_N."""
        self._milliseconds = max(self._milliseconds + 1, int(time.time() * 1000) + 1)
        app = {BOT: self.app_id, ROBOT: "cli_robot"}.get(sender)
        message = {
            "message_id": f"om_{secrets.token_hex(16)}",
            "chat_id": chat,
            "msg_type": type,
            "body": {"content": json.dumps(content, ensure_ascii=False)},
            "create_time": str(self._milliseconds),
            "deleted": False,
            "sender": {"id": app or sender, "sender_type": "app" if app else "user"},
            "mentions": [
                {"key": f"@_user_{number}", "id": id, "id_type": "open_id", "name": NAMES[id]}
                for number, id in enumerate(mentions, 1)
            ],
        }
        if parent and (in_thread or "thread_id" in parent):
            thread = parent.setdefault("thread_id", f"omt_{secrets.token_hex(8)}")
            first = next(id for id, each in self.messages.items() if each.get("thread_id") == thread)
            message |= {"thread_id": thread, "parent_id": first, "root_id": first}
        elif parent:
            id = parent["message_id"]
            message |= {"parent_id": id, "root_id": parent.get("root_id", id)}
        self.messages[message["message_id"]] = message
        return message

    def event_of(self, message):
        same = ("message_id", "chat_id", "create_time", "root_id", "parent_id", "thread_id")
        sender = message["sender"]["id"]
        bot = {self.app_id: BOT, "cli_robot": ROBOT}.get(sender)
        return {
            "sender": {"sender_id": {"open_id": bot or sender}, "sender_type": "bot" if bot else "user"},
            "message": {key: message[key] for key in same if key in message}
            | {
                "chat_type": "p2p" if message["chat_id"].startswith("oc_with_") else "group",
                "message_type": message["msg_type"],
                "content": message["body"]["content"],
                "mentions": [each | {"id": {"open_id": each["id"]}} for each in message["mentions"]],
            },
        }

    async def deliver(self, message, pieces=1):
        return await self.socket.push("im.message.receive_v1", self.event_of(message), pieces)

    async def say(self, sender, text, chat=None, **more):
        message = self.write(sender, chat or direct(sender), "text", {"text": text}, **more)
        await self.deliver(message)
        return message

    async def press(self, person, message, option):
        card = json.loads(self.versions(message)[0]["body"]["content"])
        button = [button for row in card["elements"] for button in row.get("actions", ())][option]
        event = {
            "operator": {"open_id": person},
            "action": {"tag": "button", "value": button["value"]},
            "context": {"open_message_id": message["message_id"], "open_chat_id": message["chat_id"]},
        }
        return await self.socket.push("card.action.trigger", event)
