"""A real mesh with two agents, whose bot talks to Synapse."""

import secrets
from contextlib import asynccontextmanager

from anyio import to_thread

from agentmesh_matrix import Matrix
from tests.real.synapse import Timeline
from tests.waiting import until

PATIENCE = 120


def connector_for(world, url, **keys):
    usual = {"allow": [world.ann.id, world.bob.id], "allow_bots": [world.robot.id], "groups": [world.group]}
    return Matrix(**{"base_url": url, "token": world.bot.token} | usual | keys)


async def watch(timeline, condition):
    """Reads on until the condition holds."""

    async def holds():
        return condition() or (await to_thread.run_sync(timeline.poll) and condition())

    return await until(holds, PATIENCE)


async def echo(turn):
    # A mention would hand the answer on.
    return f"heard {turn.text.replace('@', '')}"


class Scene:
    def __init__(self, world, relay, make_mesh):
        self.world, self.relay, self._make_mesh = world, relay, make_mesh
        self.alpha = self.beta = echo
        self.turns = []

    @property
    def heard(self):
        return [turn.text for turn in self.turns]

    def timeline(self, room, bot=None):
        return Timeline(self.world.ann, room, bot or self.world.bot)

    @asynccontextmanager
    async def running(self, *, beta_bot=None, of_beta=None, **keys):
        mesh = self._make_mesh()
        may_post = [f"matrix:{self.world.ann.id}", f"matrix:{self.world.group}"]
        for name, options in (("alpha", {}), ("beta", of_beta or {})):
            mesh.agent(name, may_post=may_post, **options)(self._take_turn)
        mesh.add("matrix", connector_for(self.world, self.relay.url, **keys), agent="alpha")
        if beta_bot:
            mesh.add(
                "second",
                connector_for(self.world, self.relay.url, **keys | {"token": beta_bot.token}),
                agent="beta",
            )
        async with mesh:
            yield mesh

    async def _take_turn(self, turn):
        if "ping" in turn.text.split():
            return f"pong {turn.text.split()[-1]}"
        self.turns.append(turn)
        return await getattr(self, turn.agent)(turn)

    async def settled(self, timeline):
        """The room's answers once all that was said is dealt with: what precedes the answer to one more."""
        mark = secrets.token_hex(4)
        timeline.user.say(timeline.room, f"@alpha ping {mark}")
        await watch(timeline, lambda: f"pong {mark}" in timeline.texts)
        return [text for text in timeline.texts if not text.startswith("pong")]
