"""A network namespace with one real agent and its scripted model in it.

``python -m tests.faults.machine AGENT FOLDER`` is the part inside. It prints the agent's table for
mesh.toml, and runs until its input ends.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cli.rig import COMMAND, Rig, Up
from tests.faults.record import Record
from tests.real.hermes import hermes_command, make_home
from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway
from tests.waiting import until_blocking

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


class Machine:
    def __init__(self, agent, folder):
        self._agent = agent
        self.rig = Rig(folder)

    def __enter__(self):
        script = f'{IP} link set lo up && echo && exec "$@"'
        inside = [sys.executable, "-m", __name__, self._agent, self.rig.folder]
        self.process = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", script, "sh", *inside],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.rig.env,
            text=True,
        )
        # Until this line comes, the process may still be in our own namespace.
        assert self.process.stdout.readline() == "\n"
        self._enter = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]
        return self

    def __exit__(self, *exception):
        self.process.communicate(timeout=60)

    def ip(self, arguments):
        return subprocess.check_output([*self._enter, IP, *arguments.split()], text=True)

    @contextmanager
    def agentmesh(self, *arguments, **options):
        command = [*self._enter, *COMMAND, *arguments]
        with subprocess.Popen(
            command, cwd=self.rig.folder, env=self.rig.env, stdin=subprocess.DEVNULL, **options
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def up(self, **nats):
        keys = "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in nats.items())
        agent = json.loads(self.process.stdout.readline())
        (self.rig.folder / "mesh.toml").write_text(f"[nats]\n{keys}[agents.{self._agent}]\n{agent}")
        path = self.rig.folder / "up.log"
        with path.open("wb") as log, self.agentmesh("up", "mesh.toml", stdout=log, stderr=log) as process:
            up = Up(process, path)
            up.wait_for(f"The mesh is ready (up: {self._agent})")
            yield up


def main(agent, folder):
    record = Record(folder.parent / "record.jsonl")

    def claw(request):
        if found := re.search(r"found-\w+", request.last_user):
            return f"Hermes has {found[0]}"
        return "@hermes look for " + re.search(r"topic-\w+", request.last_user)[0]

    def hermes(request):
        topic = re.search(r"topic-(\w+)", request.last_user)[1]
        record.add("asked", topic=topic)
        gates = Record(record.path)
        until_blocking(lambda: gates.lines("open"), 120)
        return f"found-{topic}"

    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(claw if agent == "claw" else hermes))
        if agent == "claw":
            gateway = stack.enter_context(Gateway(folder / "openclaw", model.url))
            table = f'type = "openclaw"\nurl = "{gateway.url}"\ntoken = "{gateway.token}"\n'
        else:
            home = json.dumps(str(make_home(folder / "home", model.url)))
            table = f'type = "hermes-acp"\ncommand = {json.dumps(hermes_command())}\n'
            table += f"home = {home}\nenv = {{ HOME = {home} }}\n"
        print(json.dumps(table), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
