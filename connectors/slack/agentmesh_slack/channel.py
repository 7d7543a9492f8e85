"""The connector: one Slack app."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from typing import ClassVar

import anyio
import attrs

from agentmesh import values
from agentmesh.connector import (
    MAX_FILE_BYTES,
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
    register_secret,
)
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.previews import Previews
from agentmesh.kit.bots.sockets import stay_connected
from agentmesh.kit.downloads import Downloads, RecentFiles
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.http import a_proxy, a_url, open_client
from agentmesh.kit.pacing import Clock
from agentmesh.kit.questions import Questions
from agentmesh_slack.api import Api, Refusal
from agentmesh_slack.bot import Bot
from agentmesh_slack.connection import Connection
from agentmesh_slack.doctor import examine, missing_scopes
from agentmesh_slack.history import History
from agentmesh_slack.intake import Intake
from agentmesh_slack.markup import ROOM
from agentmesh_slack.posting import Poster

_SECRETS = {
    "token": "the Bot User OAuth Token, from the app's OAuth & Permissions",
    "app_token": "an App-Level Token, from the app's Basic Information",
}


def _token(value: str, key: str, prefix: str) -> str:
    if not (isinstance(value, str) and re.fullmatch(rf"{prefix}[!-~]+", token := value.strip())):
        raise ValueError(f"expected {_SECRETS[key]}, which begins with {prefix}")
    register_secret(token)
    return token


def _bot_token(value: str) -> str:
    return _token(value, "token", "xoxb-")


def _app_token(value: str) -> str:
    return _token(value, "app_token", "xapp-")


def _ids(given: Iterable[str] | str, initials: str, example: str) -> tuple[str, ...]:
    for each in (ids := values.strings(given)):
        if not re.fullmatch(rf"[{initials}][A-Z0-9]{{2,}}", each):
            raise ValueError(f"expected {example}, got {each!r}")
    return ids


def _people(given: Iterable[str] | str) -> tuple[str, ...]:
    return _ids(given, "UW", "an id such as U012ABC3DEF (Copy member ID, in the profile's menu)")


def _channels(given: Iterable[str] | str) -> tuple[str, ...]:
    return _ids(given, "CG", "an id such as C012ABC3DEF (at the foot of the channel's details)")


def _bots(given: Iterable[str] | str) -> tuple[str, ...]:
    return _ids(given, "B", "a bot's id such as B012ABC3DEF (the log shows it when the bot is ignored)")


@attrs.define(kw_only=True, eq=False)
class Slack(ChannelConnector):
    """A Slack app in Socket Mode, in direct chats, channels and their threads."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, invitations=True)
    setup: ClassVar[Setup | None] = Setup(
        title="Slack", secrets=_SECRETS, allow="your member id, such as U012ABC3DEF"
    )

    token: str = attrs.field(converter=_bot_token, repr=False)
    app_token: str = attrs.field(converter=_app_token, repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=_people)
    groups: tuple[str, ...] = attrs.field(default=(), converter=_channels)
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=_bots)
    base_url: str = attrs.field(default="https://slack.com/api", converter=a_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _questions: Questions = attrs.field(init=False, factory=lambda: Questions(ROOM))
    _session: tuple[Bot, Previews] | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def _open_bot(self, context: Context) -> AsyncIterator[Bot]:
        async with open_client(self.base_url, proxy=self.proxy) as client:
            api = Api(client, self.base_url.rstrip("/"), self.token, self._clock, context.log)
            yield await Bot.sign_in(api, context)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_bot(context) as bot, anyio.create_task_group() as tasks:
            for finding in missing_scopes(bot):
                context.log.warning("%s %s", finding.message, finding.cure)
            previews = Previews(Poster(bot), ROOM, context, tasks, self._clock)
            await previews.clean_up()
            self._questions.connect(Poster(bot), tasks, context.log)
            self._session = bot, previews
            try:
                yield
            finally:
                self._session = None
                tasks.cancel_scope.cancel()

    async def listen(self, inbox: Inbox) -> None:
        bot, _ = self._signed_in()
        context, log, history = bot.context, bot.context.log, History(bot)
        await history.load((*self.allow, *inbox.guests(), *self.groups))
        await inbox.announce(self_id=bot.id, username=bot.handle, groups=self.groups)
        downloads = Downloads(
            platform="Slack", max_bytes=MAX_FILE_BYTES, fetch=bot.api.download, clock=self._clock, log=log
        )
        async with anyio.create_task_group() as tasks:
            hearing = Hearing(
                inbox=inbox,
                downloads=downloads,
                recent=RecentFiles(context.store),
                tell=self.send,
                tasks=tasks,
            )
            intake = Intake(
                bot=bot,
                inbox=inbox,
                groups=self.groups,
                gate=Gate(log, inbox, self.allow, self.allow_bots),
                history=history,
                lanes=Lanes(tasks, self._clock, log),
                hearing=hearing,
                questions=self._questions,
                poster=Poster(bot),
            )
            connection = Connection(
                bot=bot, app_token=self.app_token, proxy=self.proxy, intake=intake, tasks=tasks
            )
            await stay_connected(connection.attend, context, inbox, self._clock)

    async def send(self, message: Outbound) -> None:
        bot, previews = self._signed_in()
        # An edit would leave the answer above whatever was posted since its draft.
        with ExitStack() as afterwards:
            afterwards.callback(previews.discard, message.origin, await previews.take(message))
            await Poster(bot).tell(message)

    async def show_progress(self, progress: Progress) -> None:
        if self._session:
            self._session[1].show(progress)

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

    def _signed_in(self) -> tuple[Bot, Previews]:
        if self._session is None:
            raise Unavailable("The Slack bot is not signed in.")
        return self._session
