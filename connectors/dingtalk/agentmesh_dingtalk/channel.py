"""The connector: the robot of one DingTalk app."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import ClassVar

import anyio
import attrs

from agentmesh import values
from agentmesh.connector import (
    MAX_FILE_BYTES,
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
    register_secret,
)
from agentmesh.kit.bots.choices import Choices
from agentmesh.kit.bots.hearing import Hearing
from agentmesh.kit.bots.lanes import Lanes
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.bots.sockets import stay_connected
from agentmesh.kit.downloads import Downloads, RecentFiles
from agentmesh.kit.gate import NOBODY, Gate
from agentmesh.kit.http import a_proxy, a_url, open_client
from agentmesh.kit.pacing import Clock
from agentmesh.kit.parts import Part, label
from agentmesh_dingtalk.api import SCOPE_CURE, SECRET_CURE, Api, Refusal, WrongSecret
from agentmesh_dingtalk.connection import Connection
from agentmesh_dingtalk.markup import parts_for, post_of

_ROBOT_CURE = "Give the app a robot in Stream mode, and publish a new version."


def _credential(value: str) -> str:
    # The error does not repeat the value, which may be the secret.
    if not (isinstance(value, str) and re.fullmatch(r"\s*[!-~]+\s*", value)):
        raise ValueError("expected one word, as the app's Credentials page shows it")
    return value.strip()


def _secret(value: str) -> str:
    register_secret(secret := _credential(value))
    return secret


def _user_ids(given: Iterable[int | str] | int | str) -> tuple[str, ...]:
    return tuple(each.strip() for each in values.strings(given))


def _group_ids(given: Iterable[str] | str) -> tuple[str, ...]:
    ids = _user_ids(given)
    if wrong := [each for each in ids if not each.startswith("cid")]:
        raise ValueError(
            f"expected an id that begins with cid, got {wrong[0]!r}. "
            "Mention the robot in the group, and the log shows its id"
        )
    return ids


def _api_root(value: str) -> str:
    return a_url(value).rstrip("/").removesuffix("/v1.0")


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

    client_id: str = attrs.field(converter=_credential)
    client_secret: str = attrs.field(converter=_secret, repr=False)
    allow: tuple[str, ...] = attrs.field(default=(), converter=_user_ids)
    groups: tuple[str, ...] = attrs.field(default=(), converter=_group_ids)
    base_url: str = attrs.field(default="https://api.dingtalk.com", converter=_api_root)
    proxy: str | None = attrs.field(default=None, converter=a_proxy, repr=False)

    _clock: Clock = attrs.field(init=False, factory=Clock)
    _choices: Choices = attrs.field(init=False, factory=Choices)
    _session: tuple[Api, Context] | None = attrs.field(init=False, default=None)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        async with self._open_api(context) as api, anyio.create_task_group() as tasks:
            # So that a wrong secret or an outage shows at the start.
            await api.sign_in()
            self._choices.connect(self.send, tasks, context.log)
            self._session = api, context
            try:
                yield
            finally:
                self._session = None
                tasks.cancel_scope.cancel()

    async def listen(self, inbox: Inbox) -> None:
        api, context = self._signed_in()
        await inbox.announce(self_id=self.client_id, groups=self.groups)
        log, recent = context.log, RecentFiles(context.store)
        files = Downloads(
            platform="DingTalk", max_bytes=MAX_FILE_BYTES, fetch=api.download, clock=self._clock, log=log
        )
        async with anyio.create_task_group() as tasks:
            connection = Connection(
                api=api,
                self_id=self.client_id,
                groups=self.groups,
                proxy=self.proxy,
                gate=Gate(log, inbox, self.allow),
                lanes=Lanes(tasks, self._clock, log),
                hearing=Hearing(inbox=inbox, downloads=files, recent=recent, tell=self.send, tasks=tasks),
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
        try:
            async with self._open_api(context) as api:
                # The ticket stays unused: a second connection would take messages from a running mesh.
                await api.stream_url()
                finding = _verdict_on(await api.probe())
        except WrongSecret as error:
            finding = Finding("error", error.PROBLEM, SECRET_CURE)
        except Refusal as refusal:
            finding = Finding("error", f"The app gets no Stream. {refusal}", _ROBOT_CURE)
        except Unavailable as error:
            finding = Finding("error", str(error), "Check the network, `base_url` and `proxy`.")
        return [finding] if self.allow else [finding, NOBODY]

    @asynccontextmanager
    async def _open_api(self, context: Context) -> AsyncIterator[Api]:
        async with open_client(self.base_url, proxy=self.proxy, base_url=self.base_url, timeout=30) as client:
            yield Api(client, self.client_id, self.client_secret, self._clock, context.log)

    def _signed_in(self) -> tuple[Api, Context]:
        if self._session is None:
            raise Unavailable("The DingTalk bot is not signed in.")
        return self._session


def _verdict_on(probed: Refusal | None) -> Finding:
    if probed and probed.lacks_scope:
        return Finding("error", "The app may neither send messages nor fetch files.", SCOPE_CURE)
    if probed and probed.code.endswith("IpNotInWhiteList"):
        return Finding("error", str(probed), "Add this machine's address on the app's Security page.")
    if probed and probed.code.endswith(("robotCode.notExsit", "robotCode.invalid")):
        return Finding("error", "The app has no robot.", _ROBOT_CURE)
    return Finding("ok", "DingTalk accepts the app, and offers it a Stream.")
