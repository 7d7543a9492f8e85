"""A real coding agent in a mesh, with a helper beside it and a model that follows a list of steps."""

import itertools
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio

from agentmesh.builtin.acp import Acp
from tests.builtin.acp_rig import talking_to
from tests.real.model import Fail

NUMBERS = itertools.count()


class Scene(SimpleNamespace):
    def play(self, *steps):
        """The model answers with each step in turn, and then repeats the last. Returns the requests."""
        requests = []

        def script(request):
            if not request.tool_names:
                return Fail()  # A side job, such as a title, which may end at any time.
            requests.append(request)
            step = steps[min(len(requests), len(steps)) - 1]
            return step(request) if callable(step) else step

        self.model.script = script
        return requests

    def mesh_tool(self, tool, **arguments):
        return lambda request: self.program.mesh_tool(request, tool, **arguments)

    def new_file(self):
        return self.workspace / f"file{next(NUMBERS)}.txt"


def last_result(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"][-1]


def repeat_result(request):
    return f"The tool said: {last_result(request)}"


def approving(verdict, asked):
    async def on_approval(approval):
        asked.append(approval)
        return verdict

    return on_approval


@asynccontextmanager
async def staged(program, model, folder, *, keys=None, env=None, **options):
    (workspace := folder / "work").mkdir(exist_ok=True)
    scene = Scene(program=program, model=model, workspace=workspace, delay=0)

    async def helper(turn):
        await anyio.sleep(scene.delay)
        return f"helped with {turn.text}"

    env = program.environment(folder / "home", model) | (env or {})
    connector = Acp(command=program.command, env=env, **(keys or {}))
    async with talking_to(connector, others={"helper": helper}, workspace=workspace, **options) as scene.talk:
        yield scene
