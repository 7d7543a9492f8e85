"""A real OpenClaw after ``agentmesh link --apply``, and the mesh with a real Hermes that it calls."""

import json
import re
import shutil
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from websockets.sync.client import connect

from tests.cli.meshes import with_client
from tests.cli.rig import Rig
from tests.real.hermes import hermes_command, make_home
from tests.real.model import Call, ScriptedModel
from tests.real.openclaw import Gateway
from tests.servers import free_port
from tests.waiting import until_blocking

PATIENCE = 300

MESH = """
[mesh]
max_hops = 4
max_unprompted = 200
shutdown_grace = 0

[http]
listen = "127.0.0.1:{http}"

[agents.claw]
type = "openclaw"
url = "{gateway.url}"
token = "{gateway.token}"
may_post = ["api:ann"]

[agents.hermes]
type = "hermes-acp"
command = {hermes}
home = "{home}"
env = {{ HOME = "{home}" }}
triggers = ["hermes:"]

[agents.witness]
type = "python"
handler = "tests.hosts.linked_openclaw:witness"

[agents.broken]
type = "python"
handler = "tests.hosts.linked_openclaw:broken"

[channels.api]
type = "websocket"
listen = "127.0.0.1:{websocket}"
token = "api-secret"

[channels.partners]
type = "a2a-server"
listen = "127.0.0.1:{a2a}"
tokens = {{ openclaw = "outbound-secret" }}

[agents.claw-by-a2a]
type = "a2a"
url = "http://127.0.0.1:{gateway.port}"
token = "inbound-secret"
"""


async def witness(turn):
    with Path("witnessed.txt").open("a") as file:
        print(turn.text.replace("\n", " "), file=file)
    return f"<{turn.text} in {turn.chain} for {turn.origin.peer}>"


async def broken(turn):
    raise RuntimeError("out of order")


def order(tool, **arguments):
    """Text that makes OpenClaw's model call this tool."""
    return f"ORDER{json.dumps([tool, arguments]).encode().hex()}"


def obey(request):
    if request.tool_results:
        return f"used: {request.tool_results[-1]}"
    if found := re.search(r"ORDER([0-9a-f]+)", request.last_user):
        tool, arguments = json.loads(bytes.fromhex(found[1]))
        if tool in request.tool_names:
            return Call(tool, arguments)
        return Call("tool_call", {"id": tool, "args": arguments})
    return "heard: " + request.last_user.partition("\n\nRuntime:")[0].rpartition("\n")[2]


def recall(request):
    """Hermes's model answers with every word of its session that begins with #."""
    return "recalled " + " ".join(re.findall(r"#\w+", " ".join(request.user_texts))) + " only"


class Host:
    def __init__(self, folder, stack):
        self.claw = stack.enter_context(ScriptedModel(obey))
        self.hermes = stack.enter_context(ScriptedModel(recall))
        self._paper = folder / "paper.jsonl"
        paper = shutil.copytree(Path(__file__).with_name("paper"), folder / "paper")
        a2a = free_port()
        self.a2a_url = f"http://127.0.0.1:{a2a}/agents/witness"
        peer = {"url": self.a2a_url, "outboundToken": "outbound-secret", "token": "inbound-secret"}
        config = {
            "cron": {"enabled": True},
            "plugins": {
                "enabled": True,
                "allow": ["paper", "a2a"],
                "load": {"paths": [str(paper)]},
                "slots": {"memory": "none"},
            },
            "channels": {
                "paper": {"file": str(self._paper)},
                "a2a": {"enabled": True, "peers": {"mesh": peer}},
            },
            "tools": {"profile": "coding", "alsoAllow": ["message"]},
        }
        self.gateway = Gateway(folder / "openclaw", self.claw.url, config=config)
        self.rpc, self.say = self.gateway.rpc, partial(say, self.gateway)
        self._websocket = free_port()
        toml = MESH.format(
            http=free_port(),
            websocket=self._websocket,
            a2a=a2a,
            gateway=self.gateway,
            hermes=json.dumps(hermes_command()),
            home=make_home(folder / "hermes", self.hermes.url),
        )
        self.rig = Rig(folder / "mesh", toml)
        self.rig.run("link", "claw", "--apply", "--host-config", self.gateway.config_path)
        self._mesh = stack.enter_context(ExitStack())
        stack.enter_context(self.gateway)
        self.start_mesh()

    def start_mesh(self):
        self.up = self._mesh.enter_context(self.rig.up())

    def stop_mesh(self):
        self._mesh.close()

    def ask_mesh(self, agent, text):
        return with_client(self.rig, lambda client: client.ask(agent, text, peer="cy", timeout=PATIENCE))

    def run_job(self, text, to):
        job = self.rpc(
            "cron.add",
            name=f"job {uuid.uuid4().hex}",
            schedule={"kind": "every", "everyMs": 10**9},
            sessionTarget="isolated",
            wakeMode="now",
            payload={"kind": "agentTurn", "message": text},
            delivery={"mode": "announce", "channel": "agentmesh", "to": to},
        )
        self.rpc("cron.run", id=job["id"], mode="force")

    def chat(self, user):
        return connect(f"ws://127.0.0.1:{self._websocket}/?token=api-secret&userId={user}")

    def late_turn(self, word):
        """Waits for the model's request for a late answer that holds this word."""

        def found():
            late = (r for r in self.claw.requests if "[agentmesh]" in r.last_user and word in r.last_user)
            return next(late, None)

        return until_blocking(found, PATIENCE)

    @property
    def sent_on_paper(self):
        return [json.loads(line) for line in _lines(self._paper)]

    @property
    def witnessed(self):
        return _lines(self.rig.folder / "witnessed.txt")


def say(gateway, user, text, **params):
    """A turn in a conversation of OpenClaw's own. Returns the reply."""
    run = {"sessionKey": session_of(user), "message": text, "idempotencyKey": uuid.uuid4().hex}
    return "\n".join(part["text"] for part in gateway.rpc("agent", **run, **params)["result"]["payloads"])


def session_of(user):
    return f"agent:main:paper:direct:{user}"


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


@contextmanager
def linked_host(folder):
    with ExitStack() as stack:
        yield Host(folder, stack)
