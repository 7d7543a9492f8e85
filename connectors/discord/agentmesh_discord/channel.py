"""The connector: one Discord bot."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar, NamedTuple

import anyio
import attrs

from agentmesh.connector import (
    COMMANDS,
    Approval,
    ChannelConnector,
    ChannelTraits,
    Context,
    Finding,
    Inbox,
    Outbound,
    Progress,
    Setup,
    Unavailable,
    Verdict,
    background,
)
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.previews import Previews
from agentmesh.kit.bots.sockets import stay_connected
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.http import open_client
from agentmesh.kit.pacing import Clock
from agentmesh.kit.proxies import a_proxy
from agentmesh.kit.questions import Questions
from agentmesh_discord import keys
from agentmesh_discord.api import KEYS_IN_URLS, TOKEN_CURE, WRONG_TOKEN, Api, Json, Refusal
from agentmesh_discord.bot import Bot
from agentmesh_discord.connection import Connection
from agentmesh_discord.doctor import NO_CONTENT, examine
from agentmesh_discord.history import History
from agentmesh_discord.intake import Intake
from agentmesh_discord.markup import ROOM
from agentmesh_discord.posting import Poster
from agentmesh_discord.reader import Reader

_ARGUMENTS: dict[str, Json] = {
    "stop": {"name": "what", "description": "all, or an agent's name"},
    "steer": {"name": "text", "description": "The correction", "required": True},
}
_STRING = 3


class _Session(NamedTuple):
    """What lives while the bot is signed in."""

    bot: Bot
    poster: Poster
    previews: Previews


@attrs.define(kw_only=True, eq=False)
class Discord(ChannelConnector):
    """A Discord bot, in direct chats, servers' channels and their threads."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, invitations=True)
    setup: ClassVar[Setup | None] = Setup(
        title="Discord",
        secrets={"token": "the token from the Bot page of Discord's developer portal"},
        allow="your user id, such as 123456789012345678",
    )

    token: str = attrs.field(converter=keys.token, repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.snowflakes)
    #: Channels of servers, each with its threads.
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.snowflakes)
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=keys.snowflakes)
    base_url: str = attrs.field(default="https://discord.com/api", converter=keys.base_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _questions: Questions = attrs.field(init=False, factory=lambda: Questions(ROOM))
    _session: _Session | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def _open_bot(self, context: Context) -> AsyncIterator[Bot]:
        async with open_client(self.base_url, proxy=self.proxy, hide=KEYS_IN_URLS) as client:
            api = Api(client, self.base_url, self.token, self._clock, context.log)
            yield await Bot.sign_in(api, context, self._clock)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_bot(context) as bot, background() as tasks:
            if self.groups and not bot.reads_content:
                context.log.warning("%s %s", NO_CONTENT.message, NO_CONTENT.cure)
            poster = Poster(bot)
            previews = Previews(poster, ROOM, context, tasks, self._clock)
            await previews.clean_up()
            self._questions.connect(poster, tasks, context.log)
            tasks.start_soon(_offer_commands, bot)
            self._session = _Session(bot, poster, previews)
            try:
                yield
            finally:
                self._session = None

    async def listen(self, inbox: Inbox) -> None:
        bot, poster, _ = self._signed_in()
        context, clock, history = bot.context, self._clock, History(bot)
        await inbox.announce(self_id=bot.id, username=bot.handle, groups=self.groups)
        await history.load()
        async with anyio.create_task_group() as tasks:
            intake = Intake(
                bot=bot,
                inbox=inbox,
                groups=self.groups,
                gate=Gate(context.log, inbox, self.allow, self.allow_bots, self.groups),
                reader=Reader(bot, inbox),
                history=history,
                lanes=Lanes(tasks, clock, context.log),
                hearing=Hearing(
                    inbox, context, tasks, clock, platform="Discord", fetch=bot.api.download, tell=self.send
                ),
                questions=self._questions,
                poster=poster,
            )
            await stay_connected(
                Connection(bot, self.token, self.proxy, intake.handle).attend, context, inbox, clock
            )

    async def send(self, message: Outbound) -> None:
        _, poster, previews = self._signed_in()
        draft = await previews.take(message)
        try:
            # As a new message, since an edit would notify nobody.
            await poster.tell(message)
        finally:
            previews.discard(message.origin, draft)

    async def show_progress(self, progress: Progress) -> None:
        if self._session:
            self._session.previews.show(progress)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self._signed_in()
        return await self._questions.ask(approval)

    async def check(self, context: Context) -> list[Finding]:
        try:
            async with self._open_bot(context) as bot:
                findings = await examine(bot, self.groups)
        except Refusal as refusal:
            if refusal.status == 401:
                return [Finding("error", WRONG_TOKEN, TOKEN_CURE)]
            return [Finding("error", str(refusal), "Check `base_url` and `token`.")]
        except Unavailable as error:
            return [Finding("error", str(error), "If Discord is blocked on this network, set `proxy`.")]
        return findings if self.allow else [*findings, NOBODY]

    def _signed_in(self) -> _Session:
        if self._session is None:
            raise Unavailable("The Discord bot is not signed in.")
        return self._session


async def _offer_commands(bot: Bot) -> None:
    commands: list[Json] = [{"name": name, "description": text} for name, text in COMMANDS.items()]
    for command in commands:
        if argument := _ARGUMENTS.get(command["name"]):
            command["options"] = [{"type": _STRING, **argument}]
    try:
        await bot.api.call("commands", "PUT", f"/applications/{bot.application}/commands", commands)
    except (Refusal, Unavailable) as error:
        bot.context.log.warning(
            "The commands work as plain messages, but Discord does not list them. %s", error
        )
