"""NATS servers that a test can configure, kill and restart, and throwaway certificates for them."""

import json
import os
import random
import signal
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from agentmesh.bus.embedded.server import find_server
from agentmesh.settings import NatsSettings
from tests.real.cache import CACHE, require
from tests.waiting import until_blocking

RECENT_SERVER = CACHE / "nats" / "bin" / "nats-server"


def recent_server():
    """nats-server 2.15.1. Debian's is too old for a cluster."""
    require(RECENT_SERVER, "needs nats-server 2.15.1: run scripts/install-nats")
    return RECENT_SERVER


def free_port():
    """A port below those that the system hands out, so no client takes it while a server is down."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def freeze(process):
    """Returns once the child has stopped, which is a moment after the signal is sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


class Server:
    """One server. Keywords are its configuration, and ``config`` may be changed between starts."""

    def __init__(self, folder, *, program=None, **config):
        self.folder = Path(folder)
        self.program = program or find_server()
        self.log = self.folder / "server.log"
        self.config = {
            "host": "127.0.0.1",
            "port": free_port(),
            "jetstream": {"store_dir": str(self.folder)},
        } | config
        self.port = self.config["port"]
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()

    def settings(self, **keys):
        return NatsSettings(**{"url": self.url} | keys)

    def start(self):
        """Returns once the server listens, on the same port and store as before."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "server.conf"
        path.write_text(json.dumps(self.config, indent=2))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen([self.program, "--config", path], stdout=log, stderr=log)
        until_blocking(lambda: self.logged("Server is ready") or self.process.poll() is not None, 600)
        assert self.process.poll() is None, self.log.read_text()

    def logged(self, text):
        return text in self.log.read_text(errors="replace")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Cluster:
    """Three servers. Entering returns once JetStream has a leader that knows all three."""

    def __init__(self, folder, *, program=None):
        ports = random.sample(sorted({free_port() for _ in range(20)}), 9)
        routes = [f"nats://127.0.0.1:{port}" for port in ports[:3]]
        self.servers = [
            Server(
                Path(folder) / f"n{index}",
                program=program or recent_server(),
                server_name=f"n{index}",
                port=ports[3 + index],
                http_port=ports[6 + index],
                cluster={"name": "tests", "host": "127.0.0.1", "port": ports[index], "routes": routes},
            )
            for index in range(3)
        ]
        self.urls = [server.url for server in self.servers]

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers:
                stack.enter_context(server)
            until_blocking(self._is_whole, 60)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def settings(self, **keys):
        return NatsSettings(**{"url": self.urls, "replicas": 3} | keys)

    def named(self, name):
        """The server that stream or consumer info names, as in ``info.cluster.leader``."""
        return next(server for server in self.servers if server.config["server_name"] == name)

    def _is_whole(self):
        import httpx

        for server in self.servers:
            state = httpx.get(f"http://127.0.0.1:{server.config['http_port']}/jsz", trust_env=False).json()
            # Only the leader lists the others.
            followers = state.get("meta_cluster", {}).get("replicas") or []
            if sum(follower["current"] for follower in followers) == 2:
                return True
        return False


@dataclass
class Certificates:
    ca: Path
    cert: Path
    key: Path
    client_cert: Path
    client_key: Path

    def server_config(self, *, verify=False):
        """A server's ``tls`` block. With ``verify`` it demands a client certificate."""
        files = {"cert_file": self.cert, "key_file": self.key, "ca_file": self.ca}
        return {name: str(path) for name, path in files.items()} | {"verify": verify, "timeout": 10}


def make_certificates(folder, names=("IP:127.0.0.1", "DNS:localhost")):
    """A new authority, and the certificates that it signs for a server with these names and a client."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # The system's configuration would add extensions of its own.
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name=none\n[none]\n")

    def make(name, *extensions):
        command = f"openssl req -config openssl.cnf -x509 -days 2 -nodes -subj /CN={name} -newkey ec"
        command += f" -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.pem"
        command += "" if name == "ca" else " -CA ca.pem -CAkey ca.key"
        command += "".join(f" -addext {extension}" for extension in extensions)
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        return folder / f"{name}.pem", folder / f"{name}.key"

    ca, _ = make("ca", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
    server = make("server", "subjectAltName=" + ",".join(names))
    return Certificates(ca, *server, *make("client", "extendedKeyUsage=clientAuth"))
