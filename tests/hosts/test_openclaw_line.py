"""The plugin's connections, in Node alone, against a server that has stopped answering."""

import json
import subprocess
import threading
from contextlib import suppress
from importlib import resources

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.server import serve

from tests.real.cache import require
from tests.real.openclaw import NODE
from tests.waiting import until_blocking

pytestmark = pytest.mark.real

MODULE = resources.files("agentmesh_openclaw") / "plugin" / "mesh.js"


class SilentServer:
    def __init__(self):
        self.paths, self.frames, self.hung_up = [], [], 0
        self.answers_pings, self.close_codes = False, []

    def handle(self, socket):
        self.paths.append(socket.request.path)
        with suppress(ConnectionClosedError):
            for frame in map(json.loads, socket):
                self.frames.append(frame)
                if self.answers_pings and frame["type"] == "ping":
                    socket.send('{"type": "pong"}')
        self.close_codes.append(socket.protocol.close_rcvd.code)
        self.hung_up += 1

    def run(self, script):
        """Runs JavaScript that has ``mesh`` and ``account``, and returns what it prints."""
        account = json.dumps({"url": f"ws://127.0.0.1:{self.port}/", "token": "t"})
        head = f"import * as mesh from {json.dumps(str(MODULE))}; const account = {account};"
        command = [NODE, "--input-type=module", "--eval", head + script]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.fixture
def server():
    require(NODE, "Node is not installed; run scripts/install-openclaw")
    silent = SilentServer()
    with serve(silent.handle, "127.0.0.1", 0) as listener:
        silent.port = listener.socket.getsockname()[1]
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield silent


def test_missed_heartbeats_make_it_dial_again(server):
    said = server.run("""
        import { mock } from "node:test";
        mock.timers.enable({ apis: ["setInterval"] });
        const stop = new AbortController();
        let connections = 0;
        await mesh.listen(account, {
          signal: stop.signal,
          onConnected: () => (++connections === 1 ? mock.timers.tick(60_000) : stop.abort()),
          onLost: (error) => console.log(error.message),
        });
    """)
    assert said == "The mesh has stopped answering.\n"
    until_blocking(lambda: server.hung_up == 2)
    assert (server.paths, server.frames) == (["/", "/"], [{"type": "ping"}] * 2)
    # After a normal code, the mesh would count an answer on its way as read.
    assert server.close_codes == [4000, 4000]


def test_an_aborted_call_hangs_up_and_never_took_late_answers(server):
    said = server.run("""
        const stop = new AbortController();
        const { send } = WebSocket.prototype;
        WebSocket.prototype.send = function (frame) {
          send.call(this, frame);
          stop.abort();
        };
        const call = mesh.call(account, { tool: "list_agents", args: {}, session: "s", signal: stop.signal });
        await call.catch((error) => console.log(error.name));
    """)
    assert said == "AbortError\n"
    until_blocking(lambda: server.hung_up)
    assert server.paths == ["/?features=calls-only"]
    assert server.frames == [
        {"type": "call", "id": 1, "tool": "list_agents", "arguments": {}, "session": "s"}
    ]


def test_a_call_says_that_it_is_waiting_for_as_long_as_the_mesh_answers_pings(server):
    server.answers_pings = True
    said = server.run("""
        import { mock } from "node:test";
        mock.timers.enable({ apis: ["setInterval"] });
        const beat = () => mock.timers.tick(20_000);
        const { send } = WebSocket.prototype;
        WebSocket.prototype.send = function (frame) {
          send.call(this, frame);
          if (frame.includes("ask_agent")) beat();
        };
        const stop = new AbortController();
        let waits = 0;
        const onWaiting = () => (++waits < 60 ? beat() : stop.abort());
        const call = mesh.call(account, { tool: "ask_agent", args: {}, signal: stop.signal, onWaiting });
        await call.catch((error) => console.log(error.name, waits));
    """)
    assert said == "AbortError 60\n"
