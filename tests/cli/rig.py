"""Runs the real ``agentmesh`` command in a folder of its own."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.waiting import until_blocking

COMMAND = [sys.executable, "-m", "agentmesh"]
# A first turn of OpenClaw takes a minute and more beside other lanes.
PATIENCE = 240
# A user's Python buffers its output and keeps its bytecode.
_PYTHON_SETTINGS = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")


class Up:
    """A running ``agentmesh up``."""

    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def url(self):
        return re.search(r"dashboard is at (http://\S+)\. ", self.log)[1]

    def wait_for(self, text):
        until_blocking(lambda: text in self.log or self.process.poll() is not None, PATIENCE)
        assert text in self.log, self.log

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)


class Rig:
    """A folder with a mesh.toml. The keywords are environment variables."""

    def __init__(self, folder, toml=None, **variables):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "AGENTMESH_NATS_SERVER"
            or not name.startswith(("AGENTMESH_", "NO_COLOR", "FORCE_COLOR", *_PYTHON_SETTINGS))
        }
        # The checkout is on the path, so that a handler can be "tests.cli.agents:echo".
        self.env = inherited | {"PYTHONPATH": str(Path(__file__).parents[2])}
        self.env |= {"XDG_STATE_HOME": str(self.folder / "user-state")} | variables
        self._logs = 0
        if toml is not None:
            (self.folder / "mesh.toml").write_text(toml)

    def start(self, *arguments, env=None, **options):
        """The command as a Popen, by default with its output on pipes."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)], cwd=self.folder, env=self.env | (env or {}), **options
        )

    def run(self, *arguments, expect=0, input=b"", env=None):
        """Runs a command to its end, and checks that it gave this exit code and no traceback."""
        with self.start(*arguments, env=env, stdin=subprocess.PIPE) as process:
            try:
                stdout, stderr = process.communicate(input, PATIENCE)
            finally:
                process.kill()
        done = subprocess.CompletedProcess(arguments, process.returncode, stdout.decode(), stderr.decode())
        assert done.returncode == expect, done
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    @contextmanager
    def up(self, *arguments, wait=True, env=None):
        """Enters once the mesh is ready. Unless the block has stopped it, it must stop cleanly afterwards."""
        self._logs += 1
        log_path = self.folder / f"up-{self._logs}.log"
        with log_path.open("wb") as log:
            process = self.start("up", *(arguments or ["mesh.toml"]), env=env, stdout=log, stderr=log)
        up = Up(process, log_path)
        try:
            if wait:
                up.wait_for("The mesh is ready")
            yield up
            if process.returncode is None:
                assert up.stop() == 0, up.log
        finally:
            process.kill()
            process.wait()
