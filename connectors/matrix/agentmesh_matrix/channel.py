"""The connector: one Matrix account."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar

import attrs
from anyio.abc import TaskGroup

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
from agentmesh.kit.bots.calls import Calls
from agentmesh.kit.bots.choices import Choices
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.previews import Previews
from agentmesh.kit.bots.sockets import stay_connected
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.pacing import Budget, Clock, Pace, Rate
from agentmesh.kit.proxies import a_proxy
from agentmesh_matrix import keys
from agentmesh_matrix.api import SignedOut, open_api
from agentmesh_matrix.bot import Bot
from agentmesh_matrix.content import handle
from agentmesh_matrix.doctor import examine
from agentmesh_matrix.markup import ROOM
from agentmesh_matrix.posting import Delivery
from agentmesh_matrix.presence import Presence
from agentmesh_matrix.profiles import Profiles
from agentmesh_matrix.reader import Reader
from agentmesh_matrix.sync import Sync
from agentmesh_matrix.visits import Visits

# Each homeserver sets its own limits, and says how long to wait when one is reached.
_PACE, _OVERALL = Pace(limits=(), spare=[Rate(1, 1.5)]), Rate(50, 1)


@attrs.frozen
class _Session:
    """What lives while the bot is signed in."""

    bot: Bot
    sync: Sync
    presence: Presence
    previews: Previews
    profiles: Profiles
    tasks: TaskGroup


@attrs.define(kw_only=True, eq=False)
class Matrix(ChannelConnector):
    """A Matrix account, in direct chats, rooms and threads that are not encrypted."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(
        files=True, colons_in_ids=True, invitations=True, command_prefix="!"
    )
    setup: ClassVar[Setup | None] = Setup(
        title="Matrix",
        secrets={"token": "the access token of the bot's account"},
        keys={"base_url": "the homeserver's URL, such as https://matrix.example.org"},
        allow="your user id, such as @ann:example.org",
        bot="{self_id}",
    )

    base_url: str = attrs.field(converter=keys.base_url)
    token: str = attrs.field(converter=keys.token, repr=False)
    #: The people who are heard.
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    #: The rooms in which they are, besides those that they have with the bot alone.
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.group_ids)
    #: The bots outside the mesh that are heard. Nothing else marks an account as a bot.
    allow_bots: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    #: Whether direct chats see the answer as it is written. Each edit counts as a message.
    stream: bool = False
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _choices: Choices = attrs.field(init=False, factory=Choices)
    _session: _Session | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with open_api(self.base_url, self.token, self.proxy) as api, background() as tasks:
            me = (await api.get("account", "whoami"))["user_id"]
            calls = Calls(Budget(self._clock, lambda room: _PACE, _OVERALL), context.log)
            bot = Bot(id=me, groups=self.groups, api=api, calls=calls, context=context)
            sync, presence = Sync(bot), Presence(bot, self.stream)
            previews = Previews(presence, ROOM, context, tasks, self._clock)
            await sync.begin()
            await previews.clean_up()
            self._choices.connect(self.send, tasks, context.log)
            profiles = Profiles(bot, self.proxy, self._clock)
            self._session = _Session(bot, sync, presence, previews, profiles, tasks)
            try:
                yield
            finally:
                self._session = None

    async def listen(self, inbox: Inbox) -> None:
        session = self._signed_in()
        bot, context, tasks = session.bot, session.bot.context, session.tasks
        await inbox.announce(self_id=bot.id, username=handle(bot.id), groups=self.groups)
        reader = Reader(
            bot=bot,
            inbox=inbox,
            gate=Gate(context.log, inbox, self.allow, self.allow_bots, self.groups),
            visits=Visits(bot, inbox),
            allow_bots=self.allow_bots,
            choices=self._choices,
            hearing=Hearing(
                inbox, context, tasks, self._clock, platform="Matrix", fetch=bot.api.download, tell=self.send
            ),
            tasks=tasks,
        )
        lanes, joins = (Lanes(tasks, self._clock, context.log) for _ in range(2))
        await stay_connected(partial(session.sync.follow, reader, lanes, joins), context, inbox, self._clock)

    async def send(self, message: Outbound) -> None:
        session = self._signed_in()
        profile = await session.profiles.of(message)
        delivery = Delivery(session.bot, message, profile, await session.previews.take(message))
        try:
            await delivery.run(await session.bot.open_room(message.origin))
        except SignedOut as error:
            # The message can wait for a new token.
            raise Unavailable(str(error)) from None
        finally:
            session.previews.discard(message.origin, delivery.draft)

    async def show_progress(self, progress: Progress) -> None:
        if session := self._session:
            session.previews.show(progress)
            if progress.kind == "idle":
                session.tasks.start_soon(session.presence.stop_typing, progress.origin)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self._signed_in()
        return await self._choices.ask(approval)

    async def check(self, context: Context) -> list[Finding]:
        async with open_api(self.base_url, self.token, self.proxy) as api:
            findings = [found async for found in examine(api, self.groups, self.allow)]
        return findings if self.allow else [*findings, NOBODY]

    def _signed_in(self) -> _Session:
        if self._session is None:
            raise Unavailable("The Matrix bot is not signed in.")
        return self._session
