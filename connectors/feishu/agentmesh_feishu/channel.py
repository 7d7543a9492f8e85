"""The connector: the bot of one Feishu or Lark app."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar, NamedTuple

import anyio
import attrs

from agentmesh.connector import (
    Approval,
    ChannelConnector,
    ChannelTraits,
    ConnectorError,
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
from agentmesh_feishu import keys
from agentmesh_feishu.api import SECRET_CURE, Api, Json, Refusal, WrongSecret
from agentmesh_feishu.connection import Connection
from agentmesh_feishu.doctor import PUBLISH, examine
from agentmesh_feishu.intake import Intake
from agentmesh_feishu.markup import ROOM
from agentmesh_feishu.posting import Poster
from agentmesh_feishu.reader import Reader, handle_of

_BOT_CURE = f"Add the feature Bot in the developer console. {PUBLISH}"


class _Session(NamedTuple):
    """What lives while the app is signed in."""

    api: Api
    bot: Json
    context: Context
    poster: Poster
    previews: Previews


@attrs.define(kw_only=True, eq=False)
class Feishu(ChannelConnector):
    """A bot on Feishu or Lark, in direct chats, groups and threads."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, invitations=True)
    setup: ClassVar[Setup | None] = Setup(
        title="Feishu or Lark",
        keys={
            "app_id": "the App ID from the developer console, such as cli_a1b2c3d4e5f60718",
            "base_url": "https://open.feishu.cn for Feishu, or https://open.larksuite.com for Lark",
        },
        secrets={"app_secret": "the App Secret from the developer console"},
        allow="your open id, such as ou_7d8a6e6df7621556ce0d21922b676706",
    )

    app_id: str = attrs.field(converter=keys.app_id)
    app_secret: str = attrs.field(converter=keys.app_secret, repr=False)
    #: A person has another open id in each app.
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.group_ids)
    base_url: str = attrs.field(default="https://open.feishu.cn", converter=keys.base_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _questions: Questions = attrs.field(init=False, factory=lambda: Questions(ROOM))
    _session: _Session | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_api(context) as api:
            try:
                bot = await _bot_of(api)
            except Refusal as refusal:
                raise ConnectorError(f"{refusal} {_BOT_CURE}") from None
            async with background() as tasks:
                poster = Poster(api, context, self._clock)
                self._questions.connect(poster, tasks, context.log)
                previews = Previews(poster, ROOM, context, tasks, self._clock)
                await previews.clean_up()
                self._session = _Session(api, bot, context, poster, previews)
                try:
                    yield
                finally:
                    self._session = None

    async def listen(self, inbox: Inbox) -> None:
        api, bot, context, _, _ = self._signed_in()
        clock, log = self._clock, context.log
        # Unlike its open id, a bot's app id is the same for every app that reads its messages.
        await inbox.announce(self_id=self.app_id, username=handle_of(bot["app_name"]), groups=self.groups)
        async with anyio.create_task_group() as tasks:
            intake = Intake(
                api=api,
                context=context,
                inbox=inbox,
                groups=self.groups,
                gate=Gate(log, inbox, self.allow, self.allow_bots, self.groups),
                reader=Reader(api=api, bot=bot, inbox=inbox, context=context),
                lanes=Lanes(tasks, clock, log),
                hearing=Hearing(
                    inbox, context, tasks, clock, platform="Feishu", fetch=api.download, tell=self.send
                ),
                questions=self._questions,
            )
            connection = Connection(api=api, intake=intake, proxy=self.proxy, clock=clock, log=log)
            await stay_connected(connection.attend, context, inbox, clock)

    async def send(self, message: Outbound) -> None:
        session = self._signed_in()
        draft = await session.previews.take(message)
        await session.poster.deliver(message, draft, partial(session.previews.discard, message.origin, draft))

    async def show_progress(self, progress: Progress) -> None:
        if self._session:
            self._session.previews.show(progress)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self._signed_in()
        return await self._questions.ask(approval)

    async def check(self, context: Context) -> list[Finding]:
        try:
            async with self._open_api(context) as api:
                found = await examine(api, await _bot_of(api), self.groups, hears_bots=bool(self.allow_bots))
        except WrongSecret as error:
            return [Finding("error", error.problem, SECRET_CURE)]
        except Refusal as refusal:
            return [Finding("error", f"The app has no bot. {refusal}", _BOT_CURE)]
        except Unavailable as error:
            return [Finding("error", str(error), "`base_url` is the host alone, with no path.")]
        return found if self.allow else [*found, NOBODY]

    @asynccontextmanager
    async def _open_api(self, context: Context) -> AsyncIterator[Api]:
        async with open_client(self.base_url, proxy=self.proxy, base_url=self.base_url, timeout=30) as client:
            yield Api(client, self.app_id, self.app_secret, self._clock, context.log)

    def _signed_in(self) -> _Session:
        if self._session is None:
            raise Unavailable("The Feishu bot is not signed in.")
        return self._session


async def _bot_of(api: Api) -> Json:
    bot: Json = (await api.request("GET", "/bot/v3/info"))["bot"]
    return bot
