"""A real OpenClaw gateway on a free loopback port, with state of its own and a given model."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
from pathlib import Path

from websockets.sync.client import connect

from tests.real.cache import CACHE, require
from tests.waiting import until_blocking

CURRENT = "2026.9.6"
PROTOCOL_3 = "2026.5.7"
TOKEN = "gateway-test-token"
#: Of the model rig/priced, in dollars a million tokens.
PRICE = {"input": 3, "output": 15, "cacheRead": 1, "cacheWrite": 4}
NODE = CACHE / "node" / "bin" / "node"
_PATIENCE = 300
# OpenClaw gives a worker thread a few seconds to start, and exits if a busy machine takes longer.
_STARVED = "state lease heartbeat did not become ready"


def merged(base, extra):
    """``extra`` laid over ``base``, table by table. None removes a key."""
    result = dict(base)
    for key, value in extra.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _any_certificate():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _request(socket, method, params):
    socket.send(json.dumps({"type": "req", "id": method, "method": method, "params": params}))
    while True:
        frame = json.loads(socket.recv(_PATIENCE))
        if frame.get("id") == method:
            assert frame["ok"], frame
            if frame["payload"].get("status") != "accepted":
                return frame["payload"]


class Gateway:
    """``with Gateway(folder, model.url) as gateway:`` gives one that is ready at ``gateway.url``.

    ``config`` is laid over the rig's openclaw.json, and ``env`` over its environment. The file is written
    once, here, so a test may edit it before ``start``. Starting takes many seconds: share a gateway.
    """

    def __init__(self, folder, model_url, *, version=CURRENT, config=None, env=None, port=None):
        self._program = CACHE / f"openclaw-{version}" / "node_modules" / "openclaw" / "openclaw.mjs"
        require(
            NODE.exists() and (CACHE / f"openclaw-{version}" / "installed").exists(),
            f"OpenClaw {version} is not installed; run scripts/install-openclaw",
        )
        self.version = version
        self.folder = Path(folder)
        self.workspace = self.folder / "workspace"
        self.config_path = self.folder / "openclaw.json"
        self.port = port or free_port()
        self.process = None
        for name in ("home", "tmp", "workspace"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)

        settings = merged(self._defaults(model_url), config or {})
        self.config_path.write_text(json.dumps(settings, indent=2))
        self.token = settings["gateway"]["auth"].get("token")
        self._secret = {key: value for key, value in settings["gateway"]["auth"].items() if key != "mode"}
        self._tls = settings["gateway"].get("tls", {}).get("enabled", False)
        self.url = f"{'wss' if self._tls else 'ws'}://127.0.0.1:{self.port}"
        #: What the gateway and its command line run with. Nothing of the user's own gets in.
        self.env = {
            "PATH": f"{NODE.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "DO_NOT_TRACK": "1",
            "OPENCLAW_STATE_DIR": str(self.folder),
            "OPENCLAW_CONFIG_PATH": str(self.config_path),
            "OPENCLAW_NO_AUTO_UPDATE": "1",
            "OPENCLAW_DISABLE_BONJOUR": "1",
            "OPENCLAW_NO_RESPAWN": "1",
            "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
        } | (env or {})
        #: The ``openclaw`` command.
        self.command = [str(NODE), str(self._program)]

    def _defaults(self, model_url):
        model = {"id": "scripted", "name": "scripted", "input": ["text", "image"]}
        model |= {"contextWindow": 1_000_000, "maxTokens": 4096}
        provider = {
            "baseUrl": model_url,
            "apiKey": "unused",
            "api": "openai-completions",
            "models": [
                model,
                model | {"id": "thinker", "name": "thinker", "reasoning": True},
                model | {"id": "priced", "name": "priced", "cost": PRICE},
            ],
        }
        settings = {
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": TOKEN},
                "controlUi": {"enabled": False},
            },
            "update": {"checkOnStart": False},
            "discovery": {"mdns": {"mode": "off"}},
            "logging": {"file": str(self.folder / "gateway.log")},
            "cron": {"enabled": False},
            "plugins": {"enabled": False},
            "models": {"mode": "replace", "providers": {"rig": provider}},
            "agents": {
                "defaults": {
                    "model": {"primary": "rig/scripted"},
                    "workspace": str(self.workspace),
                    "skipBootstrap": True,
                    "heartbeat": {"every": "0m"},
                }
            },
        }
        if self.version == PROTOCOL_3:
            return settings  # It refuses to start with a key that it doesn't know.
        offline = {"telemetry": {"enabled": False}, "models": {"catalogRefresh": {"enabled": False}}}
        return merged(settings, offline)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    @property
    def output(self):
        """What the gateway has printed, over all its starts."""
        return (self.folder / "output.txt").read_text(errors="replace")

    def start(self):
        """Returns once the gateway takes turns. From async code, call it in a thread."""
        for tries_left in reversed(range(3)):
            try:
                self._start_once()
                break
            except RuntimeError as error:
                if not (tries_left and _STARVED in str(error)):
                    raise

    def _start_once(self):
        with (self.folder / "output.txt").open("ab") as output:
            self.process = subprocess.Popen(
                [*self.command, "gateway", "run"],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        try:
            until_blocking(self._is_ready, timeout=240)
        except BaseException:
            self.kill()
            raise

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"OpenClaw exited with code {self.process.returncode}:\n{self.output[-4000:]}")
        if self._tls:
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=5, context=_any_certificate()
            )
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False

    def stop(self, grace=30):
        """SIGTERM, which waits for active runs; SIGKILL after ``grace`` seconds."""
        if self.process is not None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        self.kill()

    def kill(self):
        """A crash. The gateway's own children end when it does."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def rpc(self, method, **params):
        """As the gateway's owner, with no part of the mesh in between."""
        client = {"id": "gateway-client", "mode": "backend", "version": "1", "platform": "linux"}
        scope = "operator.write" if method == "agent" else "operator.admin"
        hello = {"minProtocol": 4, "maxProtocol": 4, "role": "operator", "scopes": [scope]}
        tls = _any_certificate() if self._tls else None
        with connect(self.url, ssl=tls, max_size=None, open_timeout=_PATIENCE, ping_interval=None) as socket:
            socket.recv(_PATIENCE)
            _request(socket, "connect", hello | {"client": client, "auth": self._secret})
            return _request(socket, method, params)

    def cli(self, *arguments, timeout=120):
        """Runs ``openclaw ARGUMENTS`` on this gateway's state, and returns its standard output."""
        done = subprocess.run(
            [*self.command, *arguments],
            env=self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0, f"openclaw {' '.join(arguments)}:\n{done.stdout}\n{done.stderr}"
        return done.stdout
