"""Real Hermes homes that `agentmesh link --apply` has wired to a mesh, and Hermes's own gateway on one."""

import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio

from agentmesh import Mesh
from tests.cli.rig import Rig
from tests.real import hermes_serve
from tests.real.hermes import hermes_command, make_home
from tests.real.model import Call, ScriptedModel
from tests.servers import free_port
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import ANN
from tests.waiting import until

PATIENCE = 240
MAX_HOPS = 6
GROUP = -1001234567890
FAMILY = """
[channels.family]
type = "telegram"
base_url = "{url}"
token = "{token}"
allow = [{person}]
groups = [{group}]
mirror = false
"""
DESK = {"plugins": {"enabled": ["desk"]}, "platforms": {"desk": {"enabled": True}}}


def someone():
    return f"user-{uuid.uuid4().hex[:8]}"


def offered(request, name):
    """The names under which the model is given this mesh tool."""
    return [known for known in request.tool_names if re.fullmatch(rf".*mesh.*_{name}", known)]


def tool(request, name, **arguments):
    [only] = offered(request, name)
    return Call(only, arguments)


class Hermes:
    """One home, and its scripted model."""

    def __init__(self, folder, model, config=None):
        self.model = model
        self.home = make_home(folder, model.url, config)
        self.env = {"PATH": os.defpath, "HOME": str(self.home), "HERMES_HOME": str(self.home)}
        shutil.copytree(Path(__file__).with_name("hermes_desk"), self.home / "plugins" / "desk")
        (self.home / "desk").mkdir()
        (self.home / "desk.jsonl").touch()

    def keys(self, type):
        """Its lines in mesh.toml."""
        home = json.dumps(str(self.home))
        command = json.dumps(hermes_command())
        return f'type = "{type}"\ncommand = {command}\nhome = {home}\nenv = {{ HOME = {home} }}\n'

    async def run(self, *arguments, check=True):
        """Runs `hermes ARGUMENTS` as its user would, and returns all that it printed."""
        done = await anyio.run_process(
            [*hermes_command(), *arguments],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stdout.decode()
        return done.stdout.decode()

    @contextmanager
    def gateway(self):
        variables = self.env | {"DESK_ALLOW_ALL": "true", "DESK_HOME_CHANNEL": "home"}
        with (self.home / "gateway.out").open("ab") as log:
            process = subprocess.Popen(
                [*hermes_command(), "gateway", "run"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=variables,
                start_new_session=True,
            )
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def write(self, user, text):
        """Sends a message to the gateway, and returns its id."""
        draft = self.home / "desk" / uuid.uuid4().hex
        draft.write_text(json.dumps([user, text]))
        draft.rename(draft.with_suffix(".json"))
        return draft.name

    async def say(self, user, text):
        """Returns the last thing that Hermes said to the user in the turn."""
        id = self.write(user, text)
        await until(lambda: {"done": id} in self._records(), PATIENCE)
        records = self._records()
        return [r["text"] for r in records[: records.index({"done": id})] if r.get("user") == user][-1]

    def heard(self, user):
        return [record["text"] for record in self._records() if record.get("user") == user]

    async def add_job(self, prompt, deliver):
        """Makes a nightly cron job whose time has come, and returns its id."""
        await self.run("cron", "create", "0 3 * * *", prompt, "--deliver", deliver)
        path = self.home / "cron" / "jobs.json"
        stored = json.loads(path.read_text())
        stored["jobs"][-1]["next_run_at"] = datetime.now(UTC).isoformat()
        # A running gateway must never read half of the file.
        path.with_suffix(".new").write_text(json.dumps(stored))
        path.with_suffix(".new").replace(path)
        return stored["jobs"][-1]["id"]

    def job(self, id):
        jobs = json.loads((self.home / "cron" / "jobs.json").read_text())["jobs"]
        return next(job for job in jobs if job["id"] == id)

    def _records(self):
        return [json.loads(line) for line in (self.home / "desk.jsonl").read_text().split("\n")[:-1]]


class World(ExitStack):
    """A folder with a mesh.toml, and the programs behind its agents. The mesh runs only within ``up``."""

    def __init__(self, folder, *, websocket=True):
        super().__init__()
        self.folder = folder
        self.rig = Rig(folder)
        self.toml = (
            f'[mesh]\nmax_hops = {MAX_HOPS}\nshutdown_grace = 0\n[http]\nlisten = "127.0.0.1:{free_port()}"\n'
        )
        if websocket:
            self.toml += f'[channels.hosts]\ntype = "websocket"\nlisten = "127.0.0.1:{free_port()}"\n'
        self.events, self.witnessed = [], []
        self._telegram = FakeTelegram()
        self._bot = self._telegram.bot("family_bot")
        self.family = self._telegram.group(self._bot)

    def add_openclaw(self, name, machine):
        """The shared machine's. Returns its model."""
        gateway, model = machine.gateway, machine.models["claw"]
        self.toml += f'[agents.{name}]\ntype = "openclaw"\nurl = "{gateway.url}"\ntoken = "{gateway.token}"\n'
        return model

    def add_hermes(self, name, type, config=DESK):
        hermes = Hermes(self.folder / name, self.enter_context(ScriptedModel()), config)
        self.toml += f'[agents.{name}]\nmay_post = ["family:{GROUP}"]\napprovals = "allow"\n'
        if type == "hermes-ws":
            serve = hermes_serve.HermesServe(hermes.home)
            self.toml += f'type = "{type}"\nurl = "{serve.url}"\ntoken = "{hermes_serve.TOKEN}"\n'
            self.link(name, "--host-config", hermes.home / "config.yaml")
            self.enter_context(serve)
        else:
            self.toml += hermes.keys(type)
            self.link(name)
        return hermes

    def link(self, name, *options):
        self._write("http://127.0.0.1")
        self.rig.run("link", name, "--apply", *options)

    @asynccontextmanager
    async def up(self, more="", only=None):
        """Runs the mesh, with a group chat and two Python agents: ``witness``, and ``slow``."""
        self.family.posts.clear()
        self._telegram.calls.clear()
        async with self._telegram.serving() as telegram:
            self._write(telegram.url, more)
            async with self._mesh(only) as self.mesh:
                await until(lambda: telegram.called("getUpdates"), PATIENCE)
                yield self

    async def group_saw(self):
        """All that the mesh has for the group: what precedes the answer to one more message."""
        self.family.say(ANN, "@witness is that all?")
        await until(lambda: self.family.texts and "<<" in self.family.texts[-1], PATIENCE)
        return self.family.texts[:-1]

    def _write(self, url, more=""):
        family = FAMILY.format(url=url, token=self._bot.token, person=ANN["id"], group=GROUP)
        (self.folder / "mesh.toml").write_text(self.toml + family + more)

    def _mesh(self, only):
        mesh = Mesh.from_toml(self.folder / "mesh.toml", only=only)
        self.go_on = anyio.Event()
        self.events.clear()
        self.witnessed.clear()
        mesh.on_event(self.events.append)

        @mesh.agent("witness")
        async def witness(turn):
            self.witnessed.append(turn)
            if turn.text == "fail":
                raise RuntimeError("as asked")
            return f"<<{turn.origin.peer}>>"

        @mesh.agent("slow")
        async def slow(turn):
            self.witnessed.append(turn)
            await self.go_on.wait()
            return f"Done: {turn.text}"

        return mesh

    def turns(self):
        """The agents whose turns have begun, in order."""
        return [event.recipient for event in self.events if event.type == "turn_started"]
