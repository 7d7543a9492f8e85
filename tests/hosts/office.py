"""A Telegram bot, a linked OpenClaw and a Hermes, set up by ``init``, on one node or on two."""

import itertools
import os
import subprocess
import sysconfig
from contextlib import ExitStack, contextmanager

from anyio.from_thread import start_blocking_portal

from tests.cli.rig import COMMAND, Rig, Up
from tests.real.cache import require
from tests.real.hermes import hermes_command, make_home
from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway
from tests.servers import free_port, make_certificates
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import person

PEOPLE = range(100, 120)
NATS_TOKEN = "a-token-for-this-test"


def hiding(folder):
    """The start of a command line whose program, with all its children, finds this folder empty."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs hidden "$0" && exec "$@"', str(folder)]


class Node:
    """A user's home with a mesh in it."""

    def __init__(self, home, more_toml):
        self.home = home
        self.rig = Rig(home / "mesh")
        self.rig.env = {k: v for k, v in self.rig.env.items() if not k.startswith(("OPENCLAW_", "HERMES_"))}
        self.rig.env |= {
            "HOME": str(home),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.defpath]),
        }
        self._more_toml = more_toml
        self._prefix, self.up = [], None

    def init(self, *options, prefix=()):
        """Only addresses and the bot are added to what ``init`` writes. Its last table is a channel's."""
        self.rig.run("init", "--force", "--no-coding-agents", *options)
        with (self.rig.folder / "mesh.toml").open("a") as file:
            file.write(self._more_toml)
        self._prefix = prefix

    def start(self):
        path = self.rig.folder / "up.log"
        with path.open("wb") as log:
            options = {"env": self.rig.env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.up = Up(
                subprocess.Popen([*self._prefix, *COMMAND, "up"], cwd=self.rig.folder, **options), path
            )
        self.up.wait_for("The mesh is ready")

    def kill(self):
        if self.up:
            self.up.process.kill()
            self.up.process.wait()

    def sees(self, path):
        return os.path.exists(f"/proc/{self.up.process.pid}/root{path}")  # noqa: PTH110


class Office:
    """``desk`` has OpenClaw, the bot and NATS. ``laptop`` has Hermes's home, and the second node."""

    def __init__(self, folder, stack):
        self.portal = stack.enter_context(start_blocking_portal())
        self.telegram = stack.enter_context(self.portal.wrap_async_context_manager(FakeTelegram().serving()))
        self.claw, self.hermes = (stack.enter_context(ScriptedModel()) for _ in range(2))
        self._bot, self._people, nats = self.telegram.bot("office_bot"), iter(PEOPLE), free_port()
        tls = make_certificates(folder / "tls")
        self.desk = Node(
            folder / "desk",
            f'listen = "127.0.0.1:{free_port()}"\n[http]\nlisten = "127.0.0.1:{free_port()}"\n'
            f'[nats]\nlisten = "127.0.0.1:{nats}"\ntoken = "{NATS_TOKEN}"\n'
            f'tls_cert = "{tls.cert}"\ntls_key = "{tls.key}"\n'
            f'[channels.bot]\ntype = "telegram"\ntoken = "{self._bot.token}"\n'
            f'base_url = "{self.telegram.url}"\nagent = "claw"\nallow = {list(PEOPLE)}\n',
        )
        self.laptop = Node(
            folder / "laptop",
            f'enabled = false\n[http]\nlisten = "127.0.0.1:0"\n'
            f'[nats]\nurl = "tls://127.0.0.1:{nats}"\ntoken = "{NATS_TOKEN}"\ntls_ca = "{tls.ca}"\n',
        )
        self.gateway = Gateway(self.desk.home / ".openclaw", self.claw.url)
        self.gateway.command = [*hiding(self.laptop.home), *self.gateway.command]
        hermes_home = make_home(self.laptop.home / ".hermes", self.hermes.url)
        self.desk.rig.env |= {"OPENCLAW_TOKEN": self.gateway.token, "HERMES_HOME": str(hermes_home)}

        self.desk.init("--hermes", *hermes_command())
        self.desk.rig.run("link", "claw", "--apply")
        stack.enter_context(self.gateway)
        stack.callback(self.desk.kill)
        stack.callback(self.laptop.kill)
        self.desk.start()
        self._is_split = False

    def split(self):
        """Moves Hermes to a node of its own. Neither node can then see the other's home."""
        if not self._is_split:
            self._is_split = True
            assert self.desk.up.stop() == 0
            self.desk.init("--hermes", "none", prefix=hiding(self.laptop.home))
            self.laptop.init("--hermes", *hermes_command(), prefix=hiding(self.desk.home))
            self.desk.start()
            self.laptop.start()
        for node, other in itertools.permutations([self.desk, self.laptop]):
            assert node.sees(node.rig.folder) and not node.sees(other.rig.folder)

    def send(self, name, data, caption):
        """A new person sends the bot a file. Returns their chat."""
        sender = person(next(self._people), "Ann")
        chat = self.telegram.direct(sender, self._bot)
        document = self.telegram.file(data, file_name=name, mime_type="text/plain")
        self.portal.call(lambda: chat.say(sender, document=document, caption=caption))
        return chat

    def files_in(self, chat):
        documents = [post.fields["document"] for post in chat.answers if "document" in post.fields]
        return [(file["file_name"], self.telegram.files[file["file_id"]]) for file in documents]


@contextmanager
def running_office(folder):
    allowed = subprocess.run([*hiding(folder), "true"], capture_output=True).returncode == 0
    require(allowed, "can't make a mount namespace: run pytest through scripts/offline")
    with ExitStack() as stack:
        yield Office(folder, stack)
