"""Runs an installed ``agentmesh`` command the way a user does."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.waiting import until_blocking


def run(*command, expect=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


class Command:
    def __init__(self, program, folder, env):
        self.program = program
        self.options = {"cwd": folder, "env": env}

    def ask(self, *arguments, expect=0):
        command = [self.program, "ask", *arguments, "--json", "--timeout", "90"]
        return json.loads(run(*command, expect=expect, **self.options))

    @contextmanager
    def up(self, file):
        """Enters once the mesh is ready, and expects it to stop cleanly on SIGTERM."""
        log = Path(self.options["cwd"], file).with_suffix(".log")
        with log.open("w") as output:
            mesh = subprocess.Popen([self.program, "up", file], stdout=output, stderr=output, **self.options)
        try:
            until_blocking(lambda: "ready" in log.read_text() or mesh.poll() is not None, 120)
            assert mesh.poll() is None, log.read_text()
            yield
            mesh.terminate()
            assert mesh.wait(60) == 0, log.read_text()
        finally:
            mesh.kill()
            mesh.wait()
