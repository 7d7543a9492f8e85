"""A stand-in for Discord, with one server. test_fake.py has discord.py agree with it."""

import itertools
import json
import re
import secrets
import time
from contextlib import asynccontextmanager
from urllib.parse import quote, unquote

import anyio
from aiohttp import web

from tests.discord.fake_gateway import Gateway

PERMISSIONS = 1 << 10 | 1 << 11 | 1 << 15 | 1 << 16 | 1 << 29 | 1 << 38
MANAGE_WEBHOOKS = 1 << 29
_PING = re.compile(r"@everyone|@here|<@[!&]?\d+>")
_TIME = "2026-01-01T00:00:00+00:00"


def user(number, name, **more):
    return {"id": str(10**17 + number), "username": name, "discriminator": "0", "avatar": None, **more}


ANN, BOB, STRANGER = user(1, "ann", global_name="Ann"), user(2, "bob"), user(3, "stranger")
ROBOT = user(4, "robot", bot=True)


class Refused(Exception):
    def __init__(self, status, code, message, **more):
        self.status, self.body = status, {"code": code, "message": message, **more}


def _answer(body, status=200, headers=None):
    # discord.py takes no charset after the type.
    return web.Response(
        body=json.dumps(body).encode(), status=status, headers=headers, content_type="application/json"
    )


class FakeDiscord:
    def __init__(self):
        self._numbers = itertools.count()
        self.token = f"MTAw.fake.{secrets.token_hex(12)}"
        self.bot, self.flags = user(9, "Mesh Bot", bot=True), 1 << 19
        self.gateway = Gateway(self)
        self.guild, self.role = self.new_id(), self.new_id()
        self.permissions, self.sessions_left = PERMISSIONS, 1000
        self.channels, self.messages, self.webhooks, self.files = {}, {}, {}, {}
        self.group = self.add_channel()
        #: The method and the path of each call, and the same for those with a malformed body.
        self.calls, self.faults = [], []
        #: Every version of the bot's messages, drafts included.
        self.shown = []
        self.commands, self.callbacks = [], {}
        #: What no log may hold.
        self.keys = [self.token]
        #: The channels that answer with 429.
        self.limited = set()
        self.max_file_bytes = 10 * 2**20
        #: Awaited with each request. It may wait, or raise ``Refused``.
        self.before = self.after = None

    def new_id(self):
        return str((int(time.time() * 1000) - 1_420_070_400_000) << 22 | next(self._numbers))

    def add_channel(self, parent=None):
        id = self.new_id()
        channel = {"id": id, "guild_id": self.guild, "name": "talk", "type": 0, "position": 0}
        if parent:
            metadata = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": _TIME}
            channel |= {"type": 11, "parent_id": parent, "owner_id": ANN["id"], "thread_metadata": metadata}
            channel |= {"message_count": 0, "member_count": 1}
        self.channels[id], self.messages[id] = channel, []
        return id

    def direct(self, person):
        id = str(int(person["id"]) + 10**17)
        self.channels.setdefault(id, {"id": id, "type": 1, "recipients": [person]})
        self.messages.setdefault(id, [])
        return id

    def roles(self):
        looks = {"colors": {"primary_color": 0}, "position": 0}
        own = {"id": self.role, "name": "Mesh Bot", "tags": {"bot_id": self.bot["id"]}}
        everyone = {"id": self.guild, "name": "@everyone", "permissions": "0"}
        return [everyone | looks, own | looks | {"permissions": str(self.permissions)}]

    def member(self, person):
        roles = [self.role] if person is self.bot else []
        return {"user": person, "roles": roles, "joined_at": _TIME, "flags": 0}

    def of_type(self, type):
        return [channel for channel in self.channels.values() if channel["type"] == type]

    def whole_guild(self):
        guild = {"id": self.guild, "name": "Team", "roles": self.roles(), "members": [self.member(self.bot)]}
        return guild | {"channels": self.of_type(0), "threads": self.of_type(11), "member_count": 1}

    async def say(self, author, channel, content, *, files=(), reply_to=None, **more):
        people = [each for each in (ANN, BOB, self.bot) if f"<@{each['id']}>" in content]
        message = {
            "id": self.new_id(),
            "channel_id": channel,
            "type": 19 if reply_to else 0,
            "author": author,
            "content": content,
            "timestamp": _TIME,
            "edited_timestamp": None,
            "mentions": people,
            "mention_roles": re.findall(r"<@&(\d+)>", content),
            "attachments": [self._hold(channel, name, data) for name, data in files],
            "embeds": [],
            **dict.fromkeys(("tts", "pinned", "mention_everyone"), False),
            **more,
        }
        if reply_to:
            reference = {"message_id": reply_to["id"], "channel_id": channel}
            message |= {"referenced_message": reply_to, "message_reference": reference}
        self.messages[channel].append(message)
        await self.deliver(message)
        return message

    async def deliver(self, message):
        await self.gateway.dispatch("MESSAGE_CREATE", message | self._where(message["channel_id"]))

    def _where(self, channel):
        """Only the gateway names a message's server."""
        return {"guild_id": self.guild} if "guild_id" in self.channels[channel] else {}

    def _hold(self, channel, name, data):
        id, key = self.new_id(), secrets.token_hex(8)
        self.files[id] = name, data, key
        self.keys.append(key)
        url = f"{self.url}/attachments/{channel}/{id}/{quote(name)}?ex=1&hm={key}"
        return {"id": id, "filename": name, "size": len(data), "url": url, "proxy_url": url}

    async def press(self, person, message, option):
        button = [button for row in message["components"] for button in row["components"]][option]
        data = {"custom_id": button["custom_id"], "component_type": 2}
        return await self._interact(person, message["channel_id"], type=3, data=data, message=message)

    async def command(self, person, channel, name, **options):
        given = [{"name": key, "type": 3, "value": value} for key, value in options.items()]
        data = {"id": self.new_id(), "name": name, "type": 1, "options": given}
        return await self._interact(person, channel, type=2, data=data)

    async def _interact(self, person, channel, **more):
        """Returns the key of its answer in ``callbacks``."""
        token, where = secrets.token_hex(12), self._where(channel)
        self.keys.append(token)
        event = {"id": self.new_id(), "application_id": self.bot["id"], "token": token, "version": 1, **where}
        event |= {
            "channel_id": channel,
            "channel": self.channels[channel],
            "attachment_size_limit": 10 * 2**20,
        }
        event |= {"member": self.member(person)} if where else {"user": person}
        await self.gateway.dispatch("INTERACTION_CREATE", event | more)
        return token

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=25 * 2**20)
        app.router.add_get("/gateway{slash:/?}", self.gateway.serve)
        app.router.add_get("/attachments/{channel}/{id}/{name}", self._download)
        app.router.add_route("*", "/api/v10/{path:.*}", self._serve)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.gateway_url = f"ws{self.url[4:]}/gateway"
        try:
            yield self
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()

    async def _download(self, request):
        self.calls.append(("GET", "attachments"))
        if "Authorization" in request.headers:
            self.faults.append("A download came with the token.")
        if self.before:
            await self.before("GET", "attachments")
        _, data, key = self.files[request.match_info["id"]]
        return web.Response(body=data) if request.query["hm"] == key else web.Response(status=404)

    async def _serve(self, request):
        method, path, files = request.method, request.match_info["path"], []
        self.calls.append((method, path))
        if request.content_type == "multipart/form-data":
            form = await request.post()
            body = json.loads(form["payload_json"])
            files = [
                (unquote(it.filename), it.file.read()) for key, it in form.items() if key != "payload_json"
            ]
        else:
            body = await request.json() if request.can_read_body else None
        try:
            is_signed = path.startswith(("webhooks", "interactions"))
            if not is_signed and request.headers.get("Authorization") != f"Bot {self.token}":
                raise Refused(401, 0, "401: Unauthorized")
            if self.before:
                await self.before(method, path)
            result = await self._route([method, *path.split("/")], body, files, request.query)
            if self.after:
                await self.after(method, path)
        except Refused as refusal:
            if refusal.body["code"] in (50006, 50035):
                self.faults.append((method, path, refusal.body))
            return _answer(refusal.body, refusal.status, {"Via": "1.1 google"})
        return web.Response(status=204) if result is None else _answer(result)

    async def _route(self, route, body, files, query):
        match route:
            case ["GET", "users", "@me"]:
                return self.bot
            case ["GET", "oauth2", "applications", "@me"]:
                about = {"name": "Mesh", "description": "", "icon": None, "owner": ANN, "verify_key": ""}
                rules = {"bot_public": False, "bot_require_code_grant": False}
                return {"id": self.bot["id"], "flags": self.flags, **about, **rules}
            case ["GET", "gateway", "bot"]:
                limit = {"total": 1000, "remaining": self.sessions_left, "reset_after": 3_600_000}
                return {"url": self.gateway_url, "shards": 1, "session_start_limit": limit}
            case ["PUT", "applications", _, "commands"]:
                self.commands = body
                return [each | {"id": self.new_id(), "application_id": self.bot["id"]} for each in body]
            case ["POST", "users", "@me", "channels"]:
                (person,) = [each for each in (ANN, BOB, STRANGER) if each["id"] == str(body["recipient_id"])]
                return self.channels[self.direct(person)]
            case ["GET", "guilds", _, "roles"]:
                return self.roles()
            case ["GET", "guilds", _, "members", _]:
                return self.member(self.bot)
            case ["GET", "guilds", _, "threads", "active"]:
                return {"threads": self.of_type(11), "members": []}
            case ["POST", "interactions", id, token, "callback"]:
                self.callbacks[token] = body
                return {"interaction": {"id": id, "type": 3}} if "with_response" in query else None
            case ["POST", "webhooks", id, token]:
                message = await self._execute(id, token, body, files, query)
                return message if query.get("wait") in ("true", "1") else None
            case [method, "channels", channel, *rest]:
                if channel not in self.channels:
                    raise Refused(404, 10003, "Unknown Channel")
                return await self._in_channel(channel, [method, *rest], body, files, query)
        raise Refused(404, 0, "404: Not Found")

    async def _in_channel(self, channel, route, body, files, query):
        messages = self.messages[channel]
        match route:
            case ["GET"]:
                return self.channels[channel]
            case ["POST", "typing"]:
                return None
            case ["GET", "messages"]:
                later = [each for each in messages if int(each["id"]) > int(query["after"])]
                return later[: int(query["limit"])][::-1]
            case ["POST", "messages"]:
                same = [each for each in messages if each.get("nonce", ()) == body.get("nonce")]
                return (
                    same[0]
                    if same and body.get("enforce_nonce")
                    else await self._post(self.bot, channel, body, files)
                )
            case [method, "messages", id]:
                if not (message := next((each for each in messages if each["id"] == id), None)):
                    raise Refused(404, 10008, "Unknown Message")
                if method == "DELETE":
                    return messages.remove(message)
                message.update(self._checked(channel, body, files))
                self.shown.append(dict(message))
                return message
            case [_, "webhooks"] if not self.permissions & MANAGE_WEBHOOKS:
                raise Refused(403, 50013, "Missing Permissions")
            case ["GET", "webhooks"]:
                return [hook for hook in self.webhooks.values() if hook["channel_id"] == channel]
            case ["POST", "webhooks"]:
                hook = {"id": self.new_id(), "type": 1, "token": secrets.token_hex(12), "name": body["name"]}
                self.webhooks[hook["id"]] = hook | {"channel_id": channel, "application_id": self.bot["id"]}
                self.keys.append(hook["token"])
                return self.webhooks[hook["id"]]
        raise Refused(404, 0, "404: Not Found")

    async def _execute(self, id, token, body, files, query):
        if self.webhooks.get(id, {}).get("token") != token:
            raise Refused(404, 10015, "Unknown Webhook")
        if re.search("clyde|discord", body["username"], re.IGNORECASE):
            raise Refused(400, 0, "Invalid username")
        author = user(0, body["username"], id=id, bot=True)
        more = {"webhook_id": id, "application_id": self.bot["id"], "avatar_url": body.get("avatar_url")}
        return await self._post(
            author, query.get("thread_id", self.webhooks[id]["channel_id"]), body, files, **more
        )

    async def _post(self, author, channel, body, files, **more):
        replied_id = str(body.get("message_reference", {}).get("message_id"))
        replied = next((each for each in self.messages[channel] if each["id"] == replied_id), None)
        fields = self._checked(channel, body, files)
        self.shown.append(
            dict(await self.say(author, channel, files=files, reply_to=replied, **fields, **more))
        )
        return self.shown[-1]

    def _checked(self, channel, body, files):
        """The fields that a post or an edit sets."""
        content, rows = body.get("content") or "", [row["components"] for row in body.get("components", ())]
        if channel in self.limited:
            raise Refused(429, 0, "You are being rate limited.", retry_after=2.5, **{"global": False})
        if any(len(data) > self.max_file_bytes for _, data in files):
            raise Refused(413, 40005, "Request entity too large")
        if not (content.strip() or files):
            raise Refused(400, 50006, "Cannot send an empty message")
        buttons_fit = all(
            len(each["label"]) <= 80 and len(each["custom_id"]) <= 100 for row in rows for each in row
        )
        if (
            len(content) > 2000
            or len(str(body.get("nonce"))) > 25
            or not buttons_fit
            or max(map(len, [rows, *rows])) > 5
        ):
            raise Refused(400, 50035, "Invalid Form Body")
        pings = bool(_PING.search(content)) and body.get("allowed_mentions") != {"parse": []}
        kept = {key: body[key] for key in ("nonce", "components", "flags") if key in body}
        return kept | {"content": content, "mention_everyone": pings}
