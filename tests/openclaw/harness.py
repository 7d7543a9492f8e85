"""Two ways to run the connector: in a mesh, and alone, to see what it tells the mesh."""

import logging
import uuid
from contextlib import asynccontextmanager
from operator import add

import anyio
import pytest

import agentmesh
from agentmesh.connector import Kind, Origin, Turn
from agentmesh_openclaw import OpenClaw
from tests.real.model import Call, Tokens
from tests.real.openclaw import TOKEN

PATIENCE = 120
# A test's time includes starting its gateway, which takes minutes on a loaded machine.
REAL = [pytest.mark.real, pytest.mark.timeout(600)]


def claw(server, **keys):
    return OpenClaw(**{"url": server.url, "token": TOKEN, **keys})


@asynccontextmanager
async def mesh_with(connector, *, state_dir=None, **options):
    mesh = agentmesh.Mesh(state_dir=state_dir)
    mesh.add("claw", connector, **options)
    async with mesh:
        yield mesh


async def answer(mesh, text, **options):
    result = await mesh.ask("claw", text, timeout=PATIENCE, **options)
    assert result.status == "completed", result
    return result.text


def tool_call(request, name, **arguments):
    """Newer releases keep most tools behind one that calls them."""
    return (
        Call(name, arguments)
        if name in request.tool_names
        else Call("tool_call", {"id": name, "args": arguments})
    )


class Context:
    log = logging.getLogger(__name__)

    def __init__(self, state_dir):
        self.state_dir = state_dir
        self.reports = []

    def report(self, problem):
        self.reports.append(problem)


class Session:
    """The mesh's side of one session's turns. It records what the connector says."""

    def __init__(self):
        self.memory = self.tools = self
        self.bound, self.expected, self.shown = [], [], []
        self.spent = Tokens(0, 0, 0)
        self._values = {}

    def turn(self, prompt, *, id=None, attempt=1, kind=Kind.REQUEST, attachments=(), timeout=PATIENCE):
        return Turn(
            id=id or uuid.uuid4().hex,
            attempt=attempt,
            agent="claw",
            kind=kind,
            sender="ann",
            text=prompt,
            prompt=prompt,
            attachments=attachments,
            origin=Origin(),
            session_key="agent:claw:main",
            chain="chain",
            hops_left=5,
            timeout=timeout,
            host=self,
        )

    async def get(self, key, *, expires=None):
        return self._values.get(key)

    async def put(self, key, value, *, expires=False):
        self._values[key] = value

    def bind(self, host_session):
        self.bound.append(host_session)

    def expect(self, name, arguments):
        self.expected.append((name, arguments))

    async def spend(self, figures):
        self.spent = Tokens(*map(add, self.spent, Tokens.of(figures)))

    async def progress(self, text, kind):
        if text:
            self.shown.append((kind, text))


@asynccontextmanager
async def in_background(connector, turn):
    """Yields a list that gets the reply. Leaving early cancels the turn."""
    replies = []

    async def run():
        replies.append(await connector.take_turn(turn))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        yield replies
        tasks.cancel_scope.cancel()


async def problems(connector, state_dir):
    """What doctor has to complain of."""
    return [finding for finding in await connector.check(Context(state_dir)) if finding.level != "ok"]
