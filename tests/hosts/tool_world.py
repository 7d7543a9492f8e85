"""One mesh with an agent of each type on its real program, all driven by one script."""

import os
import re
import shlex
import sysconfig
from contextlib import ExitStack, asynccontextmanager

import anyio

from agentmesh import Mesh
from agentmesh.builtin.acp import Acp
from agentmesh.builtin.openai import OpenAI
from agentmesh_hermes.acp import HermesAcp
from agentmesh_hermes.cli import HermesCli
from agentmesh_hermes.ws import HermesWs
from agentmesh_openclaw import OpenClaw
from tests.real import hermes_serve, openclaw
from tests.real.hermes import hermes_command, hermes_keys, make_home
from tests.real.model import Call, ScriptedModel
from tests.servers import free_port

MAX_HOPS = 6
PATIENCE = 400
TOOL_TIMEOUT = 900
SCRIPTS = sysconfig.get_path("scripts")
AGENTS = ("claw", "hermes", "cli", "acp", "gpt", "ws")


class World:
    """``script(agent, request)`` plays every model. ``witness`` is a Python agent that says who it serves."""

    def __init__(self):
        self.script = None
        self.events, self.witnessed = [], []

    async def witness(self, turn):
        self.witnessed.append(turn)
        return f"serving {turn.origin.peer}"

    async def ask(self, agent, text, peer):
        return await self.mesh.ask(agent, text, peer=peer, timeout=PATIENCE, stop_if_abandoned=True)

    async def ask_at_once(self, *questions):
        results = {}

        async def ask(question):
            results[question] = await self.ask(*question)

        async with anyio.create_task_group() as tasks:
            for question in questions:
                tasks.start_soon(ask, question)
        return [results[question] for question in questions]

    def turns(self, chain=None):
        """The agents whose turns have begun, in order."""
        return [e.recipient for e in self.events if e.type == "turn_started" and chain in (None, e.chain)]


def tool(request, name, **arguments):
    """A call of a tool, under the name that this host gives it."""
    offered = [known for known in request.tool_names if re.fullmatch(rf"(.*mesh.*__)?{name}", known)]
    if offered:
        return Call(offered[0], arguments)
    assert "tool_call" in request.tool_names, f"{name} is not among {request.tool_names}"
    return Call("tool_call", {"id": name if name == "exec" else f"agentmesh__{name}", "args": arguments})


@asynccontextmanager
async def running_world(folder):
    world, port, state = World(), free_port(), folder / "state"
    url = f"http://127.0.0.1:{port}"
    # The hosts are given their tokens before the mesh that they belong to starts.
    async with Mesh(state_dir=state) as earlier:
        tokens = earlier._node.services.tokens

    def server(token):
        return {"url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}

    def home(name, token=None):
        servers = {"agentmesh": server(token) | {"timeout": TOOL_TIMEOUT}} if token else {}
        made = make_home(folder / name, models[name].url, {"mcp_servers": servers})
        # Hermes runs commands in a login shell, which starts PATH afresh.
        (made / ".profile").write_text(f"export PATH=$PATH:{shlex.quote(SCRIPTS)}\n")
        return made

    with ExitStack() as programs:
        models = {
            name: programs.enter_context(
                ScriptedModel(lambda request, name=name: world.script(name, request))
            )
            for name in AGENTS
        }
        entry = {"transport": "streamable-http", "requestTimeoutMs": TOOL_TIMEOUT * 1000}
        config = {
            "mcp": {"servers": {"agentmesh": server(tokens.issue("claw")) | entry}},
            # Without `process`, a command is waited for and never put in the background.
            "tools": {"deny": ["process"], "exec": {"pathPrepend": [SCRIPTS]}},
            "agents": {"defaults": {"maxConcurrent": 16}},
        }
        variables = {"AGENTMESH_URL": url, "AGENTMESH_TOKEN": tokens.issue("claw")}
        gateway = openclaw.Gateway(folder / "claw", models["claw"].url, config=config, env=variables)
        await anyio.to_thread.run_sync(programs.enter_context, gateway)
        serve = hermes_serve.HermesServe(home("ws", tokens.issue("ws")))
        world.start_serve = lambda: programs.enter_context(serve)

        mesh = world.mesh = Mesh(
            state_dir=state, max_hops=MAX_HOPS, shutdown_grace=0, http={"listen": f":{port}"}
        )
        mesh.on_event(world.events.append)
        options = {"concurrency": 8, "timeout": TOOL_TIMEOUT, "approvals": "allow"}
        mesh.add("claw", OpenClaw(url=gateway.url, token=openclaw.TOKEN), **options)
        mesh.add("hermes", HermesAcp(**hermes_keys(home("hermes"))), **options)
        mesh.add("cli", HermesCli(**hermes_keys(home("cli", "${AGENTMESH_TOKEN}"))), **options)
        # As any other ACP agent that doesn't offer HTTP, Hermes gets `agentmesh mcp` on stdio.
        own = {"HOME": os.fspath(home("acp")), "HERMES_HOME": os.fspath(folder / "acp")}
        mesh.add("acp", Acp(command=[*hermes_command(), "acp"], env=own), **options)
        mesh.add("gpt", OpenAI(base_url=models["gpt"].url, model="scripted"), **options)
        mesh.add("ws", HermesWs(url=serve.url, token=hermes_serve.TOKEN), **options)
        mesh.agent("witness", timeout=TOOL_TIMEOUT)(world.witness)
        async with mesh:
            yield world
