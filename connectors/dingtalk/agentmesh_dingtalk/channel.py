"""The connector: the robot of one DingTalk app."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import ClassVar

import anyio
import attrs

from agentmesh.connector import (
    Approval,
    Attachment,
    ChannelConnector,
    ChannelTraits,
    Context,
    Finding,
    Inbox,
    Outbound,
    Setup,
    Unavailable,
    Verdict,
    background,
)
from agentmesh.kit.bots.choices import Choices
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.bots.sockets import stay_connected
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.http import open_client
from agentmesh.kit.pacing import Clock
from agentmesh.kit.parts import Part, label
from agentmesh.kit.proxies import a_proxy
from agentmesh_dingtalk import keys
from agentmesh_dingtalk.api import Api
from agentmesh_dingtalk.connection import Connection
from agentmesh_dingtalk.doctor import examine
from agentmesh_dingtalk.markup import parts_for, post_of


@attrs.define(kw_only=True, eq=False)
class DingTalk(ChannelConnector):
    """A DingTalk robot in Stream mode, in direct chats and groups."""

    traits: ClassVar[ChannelTraits] = ChannelTraits(files=True, colons_in_ids=True, invitations=True)
    setup: ClassVar[Setup | None] = Setup(
        title="DingTalk",
        keys={"client_id": "the Client ID from the app's Credentials page, such as dingabc123def456ghi7"},
        secrets={"client_secret": "the Client Secret from the app's Credentials page"},
        allow="your user id, such as manager1234",
    )

    client_id: str = attrs.field(converter=keys.client_id)
    client_secret: str = attrs.field(converter=keys.client_secret, repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=keys.user_ids)
    groups: tuple[str, ...] = attrs.field(default=(), converter=keys.group_ids)
    base_url: str = attrs.field(default="https://api.dingtalk.com", converter=keys.base_url)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _choices: Choices = attrs.field(init=False, factory=Choices)
    _session: tuple[Api, Context] | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_api(context) as api, background() as tasks:
            # So that a wrong secret or an outage shows at the start.
            await api.sign_in()
            self._choices.connect(self.send, tasks, context.log)
            self._session = api, context
            try:
                yield
            finally:
                self._session = None

    async def listen(self, inbox: Inbox) -> None:
        api, context = self._signed_in()
        await inbox.announce(self_id=self.client_id, groups=self.groups)
        log = context.log
        async with anyio.create_task_group() as tasks:
            connection = Connection(
                api=api,
                self_id=self.client_id,
                proxy=self.proxy,
                gate=Gate(log, inbox, self.allow, groups=self.groups),
                lanes=Lanes(tasks, self._clock, log),
                hearing=Hearing(
                    inbox,
                    context,
                    tasks,
                    self._clock,
                    platform="DingTalk",
                    fetch=api.download,
                    tell=self.send,
                ),
                choices=self._choices,
                log=log,
            )
            await stay_connected(connection.attend, context, inbox, self._clock)

    async def send(self, message: Outbound) -> None:
        api, context = self._signed_in()

        async def post(number: int, part: Part, buttons: Mapping[str, str]) -> None:
            if isinstance(part, Attachment):
                await api.post(message.origin, await api.upload(message.origin, part))
            else:
                await api.post(message.origin, post_of(part, label(message)))

        parts = await anyio.to_thread.run_sync(parts_for, message)
        await send_parts(context, message, parts, post, probe=api.probe)

    async def ask_approval(self, approval: Approval) -> Verdict:
        self._signed_in()
        return await self._choices.ask(approval)

    async def check(self, context: Context) -> list[Finding]:
        async with self._open_api(context) as api:
            finding = await examine(api)
        return [finding] if self.allow else [finding, NOBODY]

    @asynccontextmanager
    async def _open_api(self, context: Context) -> AsyncIterator[Api]:
        async with open_client(self.base_url, proxy=self.proxy, base_url=self.base_url, timeout=30) as client:
            yield Api(client, self.client_id, self.client_secret, self._clock, context.log)

    def _signed_in(self) -> tuple[Api, Context]:
        if self._session is None:
            raise Unavailable("The DingTalk bot is not signed in.")
        return self._session
