"""A real mesh with two agents, whose bot talks to the stand-in."""

import itertools
from contextlib import asynccontextmanager

import agentmesh
from tests.discord.driver import as_seen, connector_for
from tests.discord.fake import ANN
from tests.waiting import until


async def echo(turn):
    # A mention would hand the answer on.
    return f"heard {turn.text.replace('@', '')}"


class Scene:
    def __init__(self, discord, driver, clock, **mesh_options):
        self.discord, self.driver, self.clock, self.mesh_options = discord, driver, clock, mesh_options
        self.direct = discord.direct(ANN)
        self.script, self.turns, self._pings = echo, [], itertools.count()

    @asynccontextmanager
    async def running(self, beta=None, **keys):
        mesh, earlier = agentmesh.Mesh(**self.mesh_options), len(self.discord.gateway.greetings)
        mesh.agent("alpha")(self._take_turn)
        mesh.agent("beta", **beta or {})(self._take_turn)
        mesh.add("bot", connector_for(self.discord, self.clock, **keys), agent="alpha")
        async with mesh:
            await until(lambda: self.discord.gateway.greetings[earlier:])
            yield mesh

    async def _take_turn(self, turn):
        if "ping" in turn.text.split():
            return f"pong {turn.text.split()[-1]}"
        self.turns.append(turn)
        return await self.script(turn)

    def texts(self, channel=None):
        return [as_seen(each["content"])[0] for each in self.driver.answers(channel or self.direct)]

    async def settled(self, channel=None):
        """The chat's answers once all that was said is dealt with: what precedes the answer to one more."""
        number = next(self._pings)
        await self.discord.say(ANN, channel or self.direct, f"@alpha ping {number}")
        await until(lambda: f"pong {number}" in self.texts(channel))
        return [text for text in self.texts(channel) if not text.startswith("pong")]
