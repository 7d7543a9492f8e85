"""A stand-in for Slack, with one workspace and the README's app. test_fake.py has slack_sdk agree with it."""

import itertools
import json
import re
import secrets
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

README = Path(__file__).parents[2] / "connectors/slack/README.md"
MANIFEST = json.loads(re.search(r"```json(.*?)```", README.read_text("utf-8"), re.DOTALL)[1])

ANN, BOB, STRANGER, ROBOT = "U0ANN", "U0BOB", "U0STRANGER", "B0ROBOT"
BOT, BOT_USER, GROUP = "B0MESH", "U0MESH", "C0TALK"
_SCOPES = {
    "chat": "chat:write",
    "files": "files:write",
    "users": "users:read",
    "conversations.open": "im:write",
}


class Refused(Exception):
    def __init__(self, error, status=200, **more):
        self.status, self.body = status, {"ok": False, "error": error, **more}


def direct(person):
    return f"D{person[1:]}"


class FakeSlack:
    def __init__(self):
        self.token, self.app_token = f"xoxb-1-{secrets.token_hex(12)}", f"xapp-1-{secrets.token_hex(12)}"
        self.scopes = set(MANIFEST["oauth_config"]["scopes"]["bot"])
        self.messages = {channel: [] for channel in (GROUP, *map(direct, (ANN, BOB, STRANGER)))}
        #: Every version of the bot's messages, drafts included, and what it showed to one person only.
        self.shown, self.whispers = [], []
        self.calls, self.faults, self.downloads = [], [], []
        self.sockets, self.connections = [], 0
        #: By envelope.
        self.confirmed = {}
        #: What no log may hold.
        self.keys = [self.token, self.app_token]
        #: The channels that answer a post with 429.
        self.limited = set()
        #: Awaited with each method and its arguments. They may wait, or raise ``Refused``.
        self.before = self.after = None
        self._files, self._slots, self._tickets = {}, {}, set()
        self._numbers, self._latest = itertools.count(), 0

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/api/{method}", self._call)
        app.router.add_get("/link/", self._link)
        app.router.add_get("/files-pri/{id}", self._download)
        app.router.add_post("/upload/v1/{id}", self._upload)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            self.cut()
            await runner.cleanup()

    def new_ts(self):
        self._latest = max(self._latest + 1, time.time_ns() // 1000)
        return f"{self._latest // 10**6}.{self._latest % 10**6:06}"

    def _key(self):
        self.keys.append(secrets.token_hex(12))
        return self.keys[-1]

    # Socket Mode

    async def _link(self, request):
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(entry := (socket, request.transport))
        self.connections += 1
        async for frame in socket:
            if frame.type == web.WSMsgType.TEXT:
                self.confirmed[frame.json()["envelope_id"]] = frame.json().get("payload")
        with suppress(ValueError):
            self.sockets.remove(entry)
        return socket

    def cut(self):
        while self.sockets:
            self.sockets.pop()[1].abort()

    async def send(self, type, payload, on=-1):
        """Returns the envelope's id. With no connection, it is lost."""
        envelope = {"envelope_id": f"e{next(self._numbers)}", "type": type, "payload": payload}
        with suppress(IndexError, ConnectionError):
            await self.sockets[on][0].send_json(envelope | {"accepts_response_payload": type != "events_api"})
        return envelope["envelope_id"]

    async def event(self, event, on=-1):
        return await self.send("events_api", {"type": "event_callback", "team_id": "T0", "event": event}, on)

    # What people do

    async def say(self, sender, channel, text, *, thread=None, files=(), **more):
        message = {"text": text, "bot_id" if sender.startswith("B") else "user": sender, **more}
        if files:
            message |= {"subtype": "file_share", "files": [self._hold(*file) for file in files]}
        return await self._add(channel, thread, message)

    async def _add(self, channel, thread, fields):
        message = {"type": "message", "ts": self.new_ts(), "channel": channel, **fields}
        if thread:
            message["thread_ts"] = thread
            self.find(channel, thread).update(thread_ts=thread, latest_reply=message["ts"])
        self.messages[channel].append(message)
        if message.get("bot_id") == BOT or message.get("user") == BOT_USER:
            self.shown.append(dict(message))
        await self.event(message)
        if f"<@{BOT_USER}>" in message["text"] and not channel.startswith("D"):
            await self.event(message | {"type": "app_mention"})
        return message

    def find(self, channel, ts):
        for message in self.messages[channel]:
            if message["ts"] == ts:
                return message
        raise Refused("message_not_found")

    async def press(self, person, message, number):
        (row,) = (block for block in message["blocks"] if block["type"] == "actions")
        payload = {"type": "block_actions", "user": {"id": person}, "channel": {"id": message["channel"]}}
        action = row["elements"][number] | {"action_ts": self.new_ts()}
        return await self.send("interactive", payload | {"message": _stored(message), "actions": [action]})

    async def command(self, person, channel, text, name="/mesh"):
        payload = {"command": name, "text": text, "user_id": person, "channel_id": channel}
        return await self.send("slash_commands", payload | {"trigger_id": self.new_ts()})

    # Files

    def _hold(self, name, data):
        id = f"F{next(self._numbers)}"
        self._files[id] = {"name": name, "data": data}
        return self._described(id)

    def _described(self, id):
        file = self._files[id]
        size = len(file["data"])
        return {"id": id, "name": file["name"], "size": size, "url_private": f"{self.url}/files-pri/{id}"}

    def content_of(self, file):
        return self._files[file["id"]]["data"]

    async def _download(self, request):
        self.downloads.append(request.match_info["id"])
        if self.before:
            await self.before("download", {})
        if request.headers.get("Authorization") != f"Bearer {self.token}" or "files:read" not in self.scopes:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return web.Response(body=self.content_of(request.match_info))

    async def _upload(self, request):
        if "Authorization" in request.headers:
            self.faults.append("a token came with an upload")
        file = self._files[self._slots[request.match_info["id"]]]
        file["data"] = await request.read()
        return web.Response(text="OK", status=200 if len(file["data"]) == file["length"] else 400)

    # The Web API

    async def _call(self, request):
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        arguments = {**request.query, **body}
        for name in ("blocks", "files"):
            if isinstance(arguments.get(name), str):
                arguments[name] = json.loads(arguments[name])
        self.calls.append((method, arguments))
        try:
            self._authorize(method, request.headers.get("Authorization", ""))
            if self.before:
                await self.before(method, arguments)
            if (channel := arguments.get("channel")) and channel not in self.messages:
                raise Refused("channel_not_found")
            answer = await getattr(self, method.replace(".", "_"))(**arguments) or {}
            if self.after:
                await self.after(method, arguments)
        except Refused as refused:
            return web.json_response(refused.body, status=refused.status, headers={"Retry-After": "2"})
        except (TypeError, LookupError, AssertionError) as error:
            self.faults.append((method, error))
            return web.json_response({"ok": False, "error": "invalid_arguments"})
        return web.json_response({"ok": True, **answer}, headers={"x-oauth-scopes": ",".join(self.scopes)})

    def _authorize(self, method, header):
        if header != f"Bearer {self.app_token if method.startswith('apps.') else self.token}":
            raise Refused("invalid_auth")
        self._need(_SCOPES.get(method) or _SCOPES.get(method.partition(".")[0]))

    def _need(self, scope):
        if scope and scope not in self.scopes:
            raise Refused("missing_scope", needed=scope)

    async def apps_connections_open(self):
        self._tickets.add(ticket := self._key())
        return {"url": f"{self.url.replace('http', 'ws')}/link/?ticket={ticket}"}

    async def auth_test(self):
        return {"team": "Team", "team_id": "T0", "user": "mesh.bot", "user_id": BOT_USER, "bot_id": BOT}

    async def users_info(self, user):
        name = user[2:].lower()
        return {"user": {"id": user, "name": name, "profile": {"display_name": name.title()}}}

    async def conversations_open(self, users):
        return {"channel": {"id": direct(users)}}

    async def conversations_history(self, channel, **paging):
        outside = [each for each in self.messages[channel] if each.get("thread_ts") in (None, each["ts"])]
        return self._page(channel, outside[::-1], **paging)

    async def conversations_replies(self, channel, ts, oldest="0", **paging):
        replies = [each for each in self.messages[channel] if each.get("thread_ts") == ts != each["ts"]]
        thread = [self.find(channel, ts), *(each for each in replies if each["ts"] > oldest)]
        return self._page(channel, thread, **paging)

    def _page(self, channel, messages, limit=100, cursor=0):
        self._need("im:history" if channel.startswith("D") else "channels:history")
        end = int(cursor) + int(limit)
        more = {"response_metadata": {"next_cursor": str(end)}} if messages[end:] else {}
        return {"messages": [*map(_stored, messages[int(cursor) : end])], "has_more": bool(more), **more}

    async def chat_postMessage(self, channel, thread_ts=None, username=None, icon_url=None, **content):
        if channel in self.limited:
            raise Refused("ratelimited", 429)
        fields = {"bot_id": BOT, "user": BOT_USER}
        if (username or icon_url) and "chat:write.customize" in self.scopes:
            fields = {"bot_id": BOT, "subtype": "bot_message", "username": username, "icon_url": icon_url}
        message = await self._add(channel, thread_ts, fields | _checked(**content))
        return {"channel": channel, "ts": message["ts"], "message": _stored(message)}

    async def chat_update(self, channel, ts, **content):
        (message := self.find(channel, ts)).update(_checked(**content))
        self.shown.append(dict(message))
        change = {"subtype": "message_changed", "channel": channel, "ts": self.new_ts(), "message": message}
        await self.event({"type": "message", **change})
        return {"channel": channel, "ts": ts}

    async def chat_delete(self, channel, ts):
        self.messages[channel].remove(self.find(channel, ts))

    async def chat_postEphemeral(self, channel, user, text, thread_ts=None):
        self.whispers.append((user, text))

    async def files_getUploadURLExternal(self, filename, length):
        id = f"F{next(self._numbers)}"
        self._files[id] = {"name": filename, "length": int(length)}
        self._slots[key := self._key()] = id
        return {"upload_url": f"{self.url}/upload/v1/{key}", "file_id": id}

    async def files_completeUploadExternal(self, files, channel_id, thread_ts=None, initial_comment=""):
        shared = [self._described(file["id"]) for file in files]
        await self._add(channel_id, thread_ts, {"user": BOT_USER, "text": initial_comment, "files": shared})
        return {"files": shared}


def _stored(message):
    """Only an event names its channel."""
    return {key: value for key, value in message.items() if key != "channel"}


def _checked(text, blocks=(), parse=None, mrkdwn=None, unfurl_links=None, unfurl_media=None):
    assert 0 < len(text) <= 4000 and len(blocks) <= 50 and parse in (None, "none")
    for block in blocks:
        assert block["elements"]
        if block["type"] == "rich_text":
            assert all(
                each["elements"] and all(it["text"] for it in each["elements"]) for each in block["elements"]
            )
        if block["type"] == "actions":
            assert len({each["action_id"] for each in block["elements"]}) == len(block["elements"]) <= 25
            assert all(len(each["text"]["text"]) <= 75 for each in block["elements"])
    return {"text": text, "blocks": list(blocks)}
