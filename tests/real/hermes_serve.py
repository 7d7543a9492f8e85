"""A real ``hermes serve`` that a test can restart, and a relay to it whose sockets a test can cut."""

import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager, suppress

import anyio
from websockets.asyncio.client import connect

from tests.real.hermes import hermes_command
from tests.servers import free_port
from tests.waiting import until_blocking

TOKEN = "the-dashboard-token"
USERNAME, PASSWORD = "ann", "the-dashboard-password"


class HermesServe:
    """On 127.0.0.1 Hermes takes a token. On any other address, such as 127.0.0.2, it takes a password."""

    def __init__(self, home, *, host="127.0.0.1"):
        self.home, self.host, self.port = home, host, free_port()
        self.url = f"ws://{host}:{self.port}"
        self.log = home / "serve.log"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.home), "HERMES_HOME": str(self.home)}
        if self.host == "127.0.0.1":
            variables["HERMES_DASHBOARD_SESSION_TOKEN"] = TOKEN
        else:
            variables["HERMES_DASHBOARD_BASIC_AUTH_USERNAME"] = USERNAME
            variables["HERMES_DASHBOARD_BASIC_AUTH_PASSWORD"] = PASSWORD
        command = [*hermes_command(), "serve", "--host", self.host, "--port", str(self.port)]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=variables,
                start_new_session=True,
            )
        until_blocking(
            lambda: b"HERMES_BACKEND_READY" in self.log.read_bytes() or self.process.poll() is not None, 120
        )
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        """Kills this server and its workers. ``hermes serve --stop`` would end every one on the machine."""
        if self.process is not None and self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    async def call(self, method, **params):
        async with connect(f"{self.url}/api/ws?token={TOKEN}", proxy=None) as socket:
            await socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            while (frame := json.loads(await socket.recv())).get("id") != 1:
                pass
        return frame["result"]

    async def loaded(self):
        """The sessions that Hermes holds in memory, by stored id."""
        return {row["session_key"]: row for row in (await self.call("session.active_list"))["sessions"]}


class Relay:
    """Passes TCP through to a server while ``passing`` is true."""

    def __init__(self, server, port):
        self.url = f"ws://127.0.0.1:{port}"
        self.passing = True
        #: All that the server has sent.
        self.received = bytearray()
        self._server = server
        self._connections = set()

    def cut(self, *, stay_down=False):
        self.passing = not stay_down
        for connection in self._connections:
            connection.cancel()

    async def handle(self, client):
        async def copy(source, target):
            with suppress(anyio.BrokenResourceError):
                async for chunk in source:
                    await target.send(chunk)
                    if target is client:
                        self.received += chunk
            tasks.cancel_scope.cancel()

        async with client:
            if not self.passing:
                return
            upstream = await anyio.connect_tcp(self._server.host, self._server.port)
            async with upstream, anyio.create_task_group() as tasks:
                self._connections.add(tasks.cancel_scope)
                tasks.start_soon(copy, client, upstream)
                tasks.start_soon(copy, upstream, client)


@asynccontextmanager
async def relay_to(server):
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    relay = Relay(server, listener.extra(anyio.abc.SocketAttribute.local_port))
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, relay.handle)
        yield relay
        tasks.cancel_scope.cancel()
