"""The connector: one Slack app."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar, NamedTuple

import anyio
import attrs

from agentmesh.connector import (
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
from agentmesh_slack import keys
from agentmesh_slack.api import KEYS_IN_URLS, Api, Refusal
from agentmesh_slack.bot import Bot
from agentmesh_slack.connection import Connection
from agentmesh_slack.doctor import examine, missing_scopes
from agentmesh_slack.history import History
from agentmesh_slack.intake import Intake
from agentmesh_slack.markup import ROOM
from agentmesh_slack.posting import Poster


class _Session(NamedTuple):
    """What lives while the bot is signed in."""

    bot: Bot
    poster: Poster
    previews: Previews


@attrs.define(kw_only=True, eq=False)
class Slack(ChannelConnector):
    """A Slack app in Socket Mode, in direct chats, channels and their threads."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, invitations=True, command_prefix="/mesh ")
    setup: ClassVar[Setup | None] = Setup(
        title="Slack", secrets=keys.SECRETS, allow="your member id, such as U012ABC3DEF"
    )

    token: str = attrs.field(converter=keys.token, repr=False)
    app_token: str = attrs.field(converter=keys.app_token, repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.group_ids)
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=keys.bot_ids)
    base_url: str = attrs.field(default="https://slack.com/api", converter=keys.base_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _questions: Questions = attrs.field(init=False, factory=lambda: Questions(ROOM))
    _session: _Session | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def _open_bot(self, context: Context) -> AsyncIterator[Bot]:
        async with open_client(self.base_url, proxy=self.proxy, hide=KEYS_IN_URLS) as client:
            api = Api(client, self.base_url, self.token, self._clock, context.log)
            yield await Bot.sign_in(api, context)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_bot(context) as bot, background() as tasks:
            for finding in missing_scopes(bot):
                context.log.warning("%s %s", finding.message, finding.cure)
            poster = Poster(bot)
            previews = Previews(poster, ROOM, context, tasks, self._clock)
            await previews.clean_up()
            self._questions.connect(poster, tasks, context.log)
            self._session = _Session(bot, poster, previews)
            try:
                yield
            finally:
                self._session = None

    async def listen(self, inbox: Inbox) -> None:
        bot, poster, _ = self._signed_in()
        context, log, history = bot.context, bot.context.log, History(bot)
        await history.load((*self.allow, *inbox.guests(), *self.groups))
        await inbox.announce(self_id=bot.id, username=bot.handle, groups=self.groups)
        async with anyio.create_task_group() as tasks:
            intake = Intake(
                bot=bot,
                inbox=inbox,
                groups=self.groups,
                gate=Gate(log, inbox, self.allow, self.allow_bots, self.groups),
                history=history,
                lanes=Lanes(tasks, self._clock, log),
                hearing=Hearing(
                    inbox,
                    context,
                    tasks,
                    self._clock,
                    platform="Slack",
                    fetch=bot.api.download,
                    tell=self.send,
                ),
                questions=self._questions,
                poster=poster,
            )
            connection = Connection(
                bot=bot, app_token=self.app_token, proxy=self.proxy, intake=intake, tasks=tasks
            )
            await stay_connected(connection.attend, context, inbox, self._clock)

    async def send(self, message: Outbound) -> None:
        _, poster, previews = self._signed_in()
        draft = await previews.take(message)
        try:
            # An edit would leave the answer above whatever was posted since its draft.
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
                return await examine(bot, self.app_token, self.groups) + ([] if self.allow else [NOBODY])
        except Refusal as refusal:
            return [Finding("error", refusal.problem, refusal.cure)]
        except Unavailable as error:
            return [Finding("error", str(error), "If Slack is blocked on this network, set `proxy`.")]

    def _signed_in(self) -> _Session:
        if self._session is None:
            raise Unavailable("The Slack bot is not signed in.")
        return self._session
