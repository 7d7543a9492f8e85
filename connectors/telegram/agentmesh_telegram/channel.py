"""The connector: one Telegram bot."""

from __future__ import annotations

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import ClassVar

import anyio
import attrs
from anyio.abc import TaskGroup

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
    register_secret,
)
from agentmesh.kit.bots.calls import Calls
from agentmesh.kit.drafts import Drafts
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.pacing import Clock
from agentmesh.kit.proxies import a_proxy
from agentmesh.kit.questions import Questions
from agentmesh_telegram import keys, posting
from agentmesh_telegram.api import TELEGRAMS_SERVER, Api, Refusal, open_api
from agentmesh_telegram.bot import Bot, new_budget
from agentmesh_telegram.buttons import Buttons
from agentmesh_telegram.doctor import examine
from agentmesh_telegram.groups import Groups
from agentmesh_telegram.intake import Intake
from agentmesh_telegram.markup import ROOM
from agentmesh_telegram.polling import poll
from agentmesh_telegram.presence import Presence
from agentmesh_telegram.reader import Reader

# A menu that another program once set for one of these would hide a default one.
_MENUS = ("default", "all_private_chats", "all_group_chats", "all_chat_administrators")


@attrs.frozen
class _Session:
    """What lives while the bot is signed in."""

    bot: Bot
    tasks: TaskGroup
    drafts: Drafts


@attrs.define(kw_only=True, eq=False)
class Telegram(ChannelConnector):
    """A Telegram bot, in direct chats, groups and forum topics."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, invitations=True)
    setup: ClassVar[Setup | None] = Setup(
        title="Telegram",
        secrets={"token": "the bot's token, from @BotFather"},
        allow="your numeric user id",
        link="https://t.me/{bot}?start={code}",
    )

    token: str = attrs.field(converter=keys.token, repr=False)
    #: The people who are heard.
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    #: The groups in which they are.
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.group_ids)
    #: The bots outside the mesh that are heard.
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    base_url: str = attrs.field(default=TELEGRAMS_SERVER, converter=keys.base_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)
    #: Where Telegram pushes updates. None means that the bot polls.
    webhook_url: str | None = attrs.field(default=None, converter=keys.webhook_url)
    webhook_listen: str = attrs.field(default="127.0.0.1:8751", converter=keys.address)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _questions: Questions = attrs.field(init=False, factory=lambda: Questions(ROOM))
    _session: _Session | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with open_api(self.base_url, self.token, self.proxy) as api:
            bot = await self._sign_in(api, context)
            async with background() as tasks:
                drafts = Drafts(Presence(bot), tasks, bot.clock, context.log)
                self._questions.connect(Buttons(bot), tasks, context.log)
                self._session = _Session(bot, tasks, drafts)
                tasks.start_soon(_register_commands, bot)
                try:
                    yield
                finally:
                    self._session = None

    async def _sign_in(self, api: Api, context: Context) -> Bot:
        me = await api.call("getMe")
        groups = Groups(self.groups, context)
        await groups.load()
        return Bot(
            id=me["id"],
            username=me["username"],
            api=api,
            context=context,
            clock=self._clock,
            groups=groups,
            calls=Calls(new_budget(self._clock), context.log),
        )

    async def listen(self, inbox: Inbox) -> None:
        session = self._signed_in()
        bot = session.bot
        await inbox.announce(self_id=str(bot.id), username=bot.username, groups=self.groups)
        reader = Reader(
            bot, inbox, Gate(bot.context.log, inbox, self.allow, self.allow_bots, self.groups), session.tasks
        )
        async with anyio.create_task_group() as downloads:
            intake = Intake(bot, inbox, reader, self._questions, downloads)
            await intake.load()
            if self.webhook_url is None:
                await poll(bot, inbox, intake)
            else:
                from agentmesh_telegram import webhook

                # Derived, so that it needs no setting and every node has the same.
                secret = hmac.new(self.token.encode(), b"agentmesh webhook", "sha256").hexdigest()
                register_secret(secret)
                await webhook.serve(bot, intake, self.webhook_url, self.webhook_listen, secret)

    async def send(self, message: Outbound) -> None:
        session = self._signed_in()
        session.drafts.clear(message.origin)
        await posting.send(session.bot, message)

    async def show_progress(self, progress: Progress) -> None:
        if self._session:
            self._session.drafts.show(progress)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self._signed_in()
        return await self._questions.ask(approval)

    async def check(self, context: Context) -> list[Finding]:
        return await self._examine(may_poll=True)

    async def check_running(self, context: Context) -> list[Finding]:
        # A poll would knock the mesh's own off.
        return await self._examine(may_poll=False)

    async def _examine(self, *, may_poll: bool) -> list[Finding]:
        async with open_api(self.base_url, self.token, self.proxy) as api:
            findings = [
                found async for found in examine(api, self.groups, self.webhook_url, may_poll=may_poll)
            ]
        return findings if self.allow else [*findings, NOBODY]

    def _signed_in(self) -> _Session:
        if self._session is None:
            raise Unavailable("The Telegram bot is not signed in.")
        return self._session


async def _register_commands(bot: Bot) -> None:
    commands = [{"command": name, "description": text} for name, text in COMMANDS.items()]
    try:
        for scope in _MENUS:
            await bot.api.call("setMyCommands", {"commands": commands, "scope": {"type": scope}})
    except (Refusal, Unavailable) as error:
        bot.context.log.warning("The commands work, but are missing from the bot's menu. %s", error)
