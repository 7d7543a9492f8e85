"""Starts the processes of a system, and ends them."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import attrs

from benchmarks import machine
from benchmarks.options import Options
from benchmarks.samples import Sample
from benchmarks.systems import TIMEOUT
from tests.servers import Cluster, Server, free_port
from tests.waiting import until_blocking

ECHO = {"type": "python", "handler": "benchmarks.systems.mesh:echo"}

_TIME_TO_STOP = 20


class Child:
    """A Python process whose standard error goes to a log. Closing its input, or SIGTERM, ends it."""

    def __init__(
        self, command: list[str], log: Path, cwd: Path, env: Mapping[str, str], *, by_signal: bool
    ) -> None:
        self.log = log
        self._by_signal = by_signal
        pipe = subprocess.PIPE
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=errors, text=True
            )
        self.pid = self._process.pid

    def write(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def read(self) -> str:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return str(line)
        raise self._failure()

    def has_logged(self, text: str) -> bool:
        if self._process.poll() is not None:
            raise self._failure()
        return text in self.log.read_text(errors="replace")

    def stop(self) -> None:
        if self._process.returncode is not None:
            return
        if self._by_signal:
            self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_TIME_TO_STOP)
        self._process.kill()
        self._process.wait()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"{self.log.stem} ended early:\n{self.log.read_text(errors='replace')[-3000:]}")


@attrs.frozen
class System:
    """A running system, with the ids of its processes other than the caller."""

    caller: Child
    others: dict[str, int] = attrs.Factory(dict)

    @property
    def pids(self) -> dict[str, int]:
        return {"caller": self.caller.pid} | self.others

    def run(self, **load: float) -> Sample:
        """The keywords are those of ``worker.drive``."""
        before = {role: machine.cpu_seconds(pid) for role, pid in self.pids.items()}
        self.caller.write(json.dumps(load))
        timing = json.loads(self.caller.read())
        cpu = {role: machine.cpu_seconds(pid) - before[role] for role, pid in self.pids.items()}
        return Sample(**timing, cpu=cpu)


class Rig(ExitStack):
    """Whatever it starts ends with it, the last first."""

    def __init__(self, options: Options, parent: Path | None = None) -> None:
        super().__init__()
        self._options = options
        self._root = self.enter_context(tempfile.TemporaryDirectory(prefix="agentmesh-bench-", dir=parent))
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("AGENTMESH_")}
        self._env["AGENTMESH_NATS_SERVER"] = str(options.server)
        # For the benchmarks' own modules. The working folder comes first, and so chooses the agentmesh.
        self._env["PYTHONPATH"] = str(machine.ROOT)
        self._env.pop("PYTHONSAFEPATH", None)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root))

    def server(self) -> Server:
        server = Server(self.folder(), program=self._options.server)
        self._enter(server, [server])
        return server

    def cluster(self) -> Cluster:
        cluster = Cluster(self.folder(), program=self._options.server)
        self._enter(cluster, cluster.servers)
        return cluster

    def config(self, **tables: Mapping[str, Any]) -> Path:
        """A mesh.toml in a folder of its own."""
        path = self.folder() / "mesh.toml"
        path.write_text("".join(f"{name} = {_toml(table)}\n" for name, table in tables.items()))
        return path

    def worker(
        self, role: str, system: str, python: str = sys.executable, *, old: bool = False, **keys: Any
    ) -> Child:
        command = [python, "-m", "benchmarks.worker", role, system, json.dumps(keys, default=str)]
        child = self._start(f"The {role} of {system}", command, by_signal=False, old=old)
        child.read()
        return child

    def up(self, config: Path, *, old: bool = False) -> Child:
        command = [sys.executable, "-m", "agentmesh", "up", str(config)]
        node = self._start("agentmesh up", command, by_signal=True, old=old)
        until_blocking(lambda: node.has_logged("is ready"), TIMEOUT)
        return node

    def mesh(
        self,
        agents: Mapping[str, Mapping[str, Any]],
        server: Server | None,
        *,
        up: bool,
        old: bool = False,
        asked: int | None = None,
    ) -> System:
        """With no server, it runs the embedded one. The agents run in ``agentmesh up``, or in a ``Mesh``.

        With ``old``, node and caller run the earlier commit. The caller goes round the first ``asked``
        agents, or all.
        """
        tables: dict[str, Any] = {"agents": agents}
        if server:
            tables["nats"] = {"url": server.url}
        if up:
            tables["http"] = {"listen": f"127.0.0.1:{free_port()}"}
        config = self.config(**tables)
        node = self.up(config, old=old) if up else self.worker("agent", "mesh", old=old, config=config)
        pid = pid_of(server) if server else int(next(config.parent.rglob("server.pid")).read_text())
        caller = self.worker("caller", "mesh", old=old, config=config, agents=list(agents)[:asked])
        return System(caller, {"agent": node.pid, "server": pid})

    @cached_property
    def _old_source(self) -> Path:
        commit = machine.find_commit(self._options.commit)
        if not commit:
            raise RuntimeError(f"This clone has no commit {self._options.commit}.")
        archive = subprocess.check_output(["git", "archive", commit, "agentmesh"], cwd=machine.ROOT)
        folder = self.folder()
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        return folder

    def _enter(self, whole: Server | Cluster, servers: list[Server]) -> None:
        if self._options.sync_always:
            for server in servers:
                server.config["jetstream"]["sync_interval"] = "always"
        self.enter_context(whole)

    def _start(self, name: str, command: list[str], *, by_signal: bool, old: bool) -> Child:
        source = self._old_source if old else machine.ROOT
        child = Child(command, self.folder() / f"{name}.log", source, self._env, by_signal=by_signal)
        self.callback(child.stop)
        return child


def pid_of(server: Server) -> int:
    assert server.process
    return int(server.process.pid)


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str, ensure_ascii=False)
