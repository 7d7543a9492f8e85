"""A strict Bot API server on loopback, written from Telegram's reference."""

import collections
import email.parser
import email.policy
import inspect
import json
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
import attrs
import h11
import httpx
from anyio.abc import SocketAttribute

from tests.telegram.clock import FastClock
from tests.telegram.fake_api import Methods
from tests.telegram.fake_rules import Rejected, bad_request
from tests.telegram.fake_world import World

Upload = collections.namedtuple("Upload", "name data")


class HangUp(Exception):
    """Raised by a fault: the connection closes with no answer."""


class BadGateway(Exception):
    """Raised by a fault: a proxy answers with a page of its own."""


@attrs.define
class Call:
    bot: object
    method: str
    parameters: dict
    time: float
    result: object = None


class FakeTelegram(World):
    def __init__(self):
        super().__init__()
        self.clock = FastClock()
        self.url = None
        #: The --dir of a self-hosted server in local mode, which serves no files.
        self.local_dir = None
        self.calls = []
        self.call_times = collections.defaultdict(list)
        #: What the server's own rules refused, as opposed to a test's faults.
        self.refusals = []
        #: Functions of a ``Call``, run before and after it is carried out. They raise to make it fail.
        self.before, self.after = [], []

    def called(self, method):
        return [call.parameters for call in self.calls if call.method == method]

    def fail(self, method, error, *, times=1, after=False, when=lambda parameters: True):
        def fault(call):
            nonlocal times
            if times and call.method == method and when(call.parameters):
                times -= 1
                raise error

        (self.after if after else self.before).append(fault)

    @asynccontextmanager
    async def serving(self):
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            self.url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(listener.serve, self._converse)
                yield self
                tasks.cancel_scope.cancel()

    async def flush_webhook(self, bot):
        """Pushes the bot's updates in order, up to the first that is not taken. Returns the last status."""
        headers = {"X-Telegram-Bot-Api-Secret-Token": bot.webhook["secret"]}
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            while bot.queue:
                response = await client.post(bot.webhook["url"], json=bot.queue[0], headers=headers)
                if not response.is_success:
                    return response.status_code
                bot.queue.pop(0)
        return 200

    async def _converse(self, stream):
        connection, body = h11.Connection(h11.SERVER), b""
        with suppress(HangUp, anyio.EndOfStream, anyio.BrokenResourceError, h11.RemoteProtocolError):
            async with stream:
                while True:
                    event = connection.next_event()
                    if event is h11.NEED_DATA:
                        connection.receive_data(await stream.receive())
                    elif isinstance(event, h11.Request):
                        request, body = event, b""
                    elif isinstance(event, h11.Data):
                        body += event.data
                    else:
                        status, data = await self._respond(request, body)
                        head = h11.Response(status_code=status, headers=[("content-length", str(len(data)))])
                        parts = (head, h11.Data(data), h11.EndOfMessage())
                        await stream.send(b"".join(map(connection.send, parts)))
                        connection.start_next_cycle()

    async def _respond(self, request, body):
        # A request for a whole URL is one to a proxy, which this server also plays.
        path = urlsplit(request.target.decode()).path
        token, _, rest = path.removeprefix("/file").removeprefix("/bot").partition("/")
        try:
            bot = next((bot for bot in self.bots.values() if bot.token == token), None)
            if bot is None:
                raise Rejected(401, "Unauthorized")
            if path.startswith("/file/"):
                if self.local_dir:
                    raise Rejected(404, "Not Found")
                return 200, self.files[rest.removeprefix("documents/")]
            call = Call(bot, rest, _parameters(dict(request.headers), body), self.clock.now())
            self.calls.append(call)
            for fault in self.before:
                fault(call)
            call.result = await self._carry_out(call)
            for fault in self.after:
                fault(call)
        except Rejected as rejected:
            return rejected.answer["error_code"], json.dumps(rejected.answer).encode()
        except BadGateway:
            return 502, f"<html>Bad gateway for {path}</html>".encode()
        return 200, json.dumps({"ok": True, "result": call.result}).encode()

    async def _carry_out(self, call):
        try:
            method = getattr(Methods(self, call.bot), call.method, None)
            if method is None:
                raise Rejected(404, "Not Found: method not found")
            try:
                inspect.signature(method).bind(**call.parameters)
            except TypeError as error:
                raise bad_request(str(error)) from None
            return await method(**call.parameters)
        except Rejected as rejected:
            # A poll whose client has gone stays open here, and is ended by the next.
            if rejected.answer["error_code"] != 409:
                self.refusals.append(str(rejected))
            raise


def _parameters(headers, body):
    content_type = headers.get(b"content-type", b"")
    if not content_type.startswith(b"multipart/"):
        return json.loads(body or b"{}")
    parser = email.parser.BytesParser(policy=email.policy.HTTP)
    parameters = {}
    for part in parser.parsebytes(b"Content-Type: %s\r\n\r\n%s" % (content_type, body)).iter_parts():
        name, data = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if part.get_filename():
            parameters[name] = Upload(part.get_filename(), data)
        else:
            parameters[name] = data.decode() if name == "caption" else json.loads(data)
    return parameters
