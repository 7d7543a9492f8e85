"""A real mesh with two agents, whose bots talk to the fake server."""

import itertools
from contextlib import asynccontextmanager

import agentmesh
from agentmesh_telegram import Telegram
from tests.telegram.fake_world import ANN, BOB
from tests.waiting import until


def connector_for(telegram, bot, **keys):
    connector = Telegram(
        **{"token": bot.token, "base_url": telegram.url, "allow": [ANN["id"], BOB["id"]]} | keys
    )
    connector._clock = telegram.clock
    return connector


async def echo(turn):
    # A mention would hand the answer on.
    return f"{turn.agent} heard {turn.text.replace('@', '')}"


class Scene:
    def __init__(self, telegram, **mesh_options):
        self.telegram = telegram
        self.mesh_options = mesh_options
        self.alpha_bot, self.beta_bot = telegram.bot("alpha_bot"), telegram.bot("beta_bot")
        #: Ann's chat with alpha's bot.
        self.direct = telegram.direct(ANN, self.alpha_bot)
        self.alpha = self.beta = echo
        self.turns = []
        self._pings = itertools.count()

    def heard(self, agent="alpha"):
        return [turn.text for turn in self.turns if turn.agent == agent]

    @asynccontextmanager
    async def running(self, *groups, beta_bot=False, options=None, listening=True, **keys):
        mesh = agentmesh.Mesh(**self.mesh_options)
        bots = {"alpha": self.alpha_bot} | ({"beta": self.beta_bot} if beta_bot else {})
        for name in ("alpha", "beta"):
            mesh.agent(name)(self._take_turn)
        for name, bot in bots.items():
            connector = connector_for(self.telegram, bot, groups=[group.id for group in groups], **keys)
            mesh.add(f"{name}-bot", connector, agent=name, **options or {})
        earlier = len(self.telegram.calls)

        def are_listening():
            calls = self.telegram.calls[earlier:]
            return {c.bot for c in calls if c.method in ("getUpdates", "setWebhook")} >= set(bots.values())

        async with mesh:
            if listening:
                await until(are_listening)
            yield mesh

    async def _take_turn(self, turn):
        if "ping" in turn.text.split():
            return f"pong {turn.text.split()[-1]}"
        self.turns.append(turn)
        return await getattr(self, turn.agent)(turn)

    async def settled(self, chat=None, bot=None, thread=None):
        """The chat's answers once all that was said is dealt with: what precedes the answer to one more."""
        chat, bot, number = chat or self.direct, bot or self.alpha_bot, next(self._pings)
        self.telegram.date += 60
        chat.say(ANN, f"@{bot.username} ping {number}", thread=thread)
        if bot.webhook:
            await self.telegram.flush_webhook(bot)
        await until(lambda: f"pong {number}" in chat.texts)
        return [text for text in chat.texts if not text.startswith("pong")]
