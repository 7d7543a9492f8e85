"""The connector: its keys, and how the mesh's sessions and turns map onto OpenClaw's."""

from __future__ import annotations

import re
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import ClassVar

import attrs
from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from agentmesh import values
from agentmesh.connector import (
    AgentConnector,
    AgentError,
    AgentTraits,
    ConnectorError,
    Context,
    Finding,
    Turn,
    Unavailable,
)
from agentmesh.hosts import Host
from agentmesh.link import Offer, Plan
from agentmesh_openclaw import host, link
from agentmesh_openclaw.device import Device
from agentmesh_openclaw.diagnosis import NO_DEFAULT_AGENT, diagnose
from agentmesh_openclaw.endpoint import Endpoint
from agentmesh_openclaw.gateway import Gateway
from agentmesh_openclaw.handshake import ADMIN_SCOPE, APPROVALS_SCOPE
from agentmesh_openclaw.outcome import Aborted
from agentmesh_openclaw.record import Record
from agentmesh_openclaw.run import Run


def _url(value: str) -> str:
    with suppress(InvalidURI, ValueError):
        if isinstance(value, str) and not parse_uri(value).user_info:
            return value
    # The value is left out, since it may hold a password.
    raise ValueError(
        'expected a URL such as "ws://127.0.0.1:18789" or "wss://host", with no user or password'
    )


def _agent_id(value: str | None) -> str | None:
    # OpenClaw would fold any other name into a valid one, perhaps that of another agent.
    if value is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", str(value)):
        raise ValueError(f"expected an id from `openclaw agents list`, got {value!r}")
    return None if value is None else str(value).lower()


def _fingerprint(value: str | None) -> str | None:
    if value is None:
        return None
    digits = str(value).lower().removeprefix("sha256:").replace(":", "")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError(f"expected a SHA-256 fingerprint of 64 hex digits, got {value!r}")
    return digits


@attrs.define(kw_only=True)
class OpenClaw(AgentConnector):
    """An agent of an OpenClaw gateway, reached over its WebSocket."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="shared", attachments="images", streaming=True, mcp=True, announces_calls=True, usage="cost"
    )

    url: str = attrs.field(default="ws://127.0.0.1:18789", converter=_url)
    token: str | None = attrs.field(default=None, repr=False)
    password: str | None = attrs.field(default=None, repr=False)
    #: The id of one of the gateway's agents. None means its default.
    agent: str | None = attrs.field(default=None, converter=_agent_id)
    tls_ca: Path | None = attrs.field(default=None, converter=values.optional_path)
    tls_fingerprint: str | None = attrs.field(default=None, converter=_fingerprint)
    #: Whether the mesh's ``approvals`` settles the commands that OpenClaw asks about.
    relay_approvals: bool = False

    _approver: Gateway | None = attrs.field(default=None, init=False, repr=False, eq=False)
    _gateway: Gateway | None = attrs.field(default=None, init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.token and self.password:
            raise ValueError("expected `token` or `password`, not both")
        if self.tls_ca and self.tls_fingerprint:
            raise ValueError("expected `tls_ca` or `tls_fingerprint`, not both")
        if (self.tls_ca or self.tls_fingerprint) and not parse_uri(self.url).secure:
            raise ValueError("expected a wss:// `url` with `tls_ca` or `tls_fingerprint`")

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        def report_approver(problem: str | None) -> None:
            if problem:
                context.log.warning("OpenClaw's approvals are denied for now: %s", problem)

        self._gateway = Gateway(self._endpoint(context), context, context.report)
        if self.relay_approvals:
            self._approver = Gateway(self._endpoint(context, is_approver=True), context, report_approver)
        async with self._gateway.connected(), self._approver.connected() if self._approver else nullcontext():
            yield

    async def check(self, context: Context) -> list[Finding]:
        try:
            approver = self._endpoint(context, is_approver=True) if self.relay_approvals else None
            return await diagnose(self._endpoint(context), self.agent, approver)
        except ConnectorError as error:
            return [Finding("error", str(error))]

    @classmethod
    def find_host(cls, place: str | None) -> Host | None:
        return host.find(place)

    @classmethod
    def polled_bots(cls, home: Path | None) -> Mapping[str, Path]:
        return host.polled_bots()

    def link(self, offer: Offer) -> Plan:
        return link.plan(offer, self.agent)

    async def take_turn(self, turn: Turn) -> str:
        if (gateway := self._gateway) is None:
            raise Unavailable("The connection to OpenClaw is not open yet.")
        connection = await gateway.connection()
        agent = self.agent or connection.hello.default_agent
        if not agent:
            raise AgentError(f"{NO_DEFAULT_AGENT} Set `agent` to an id from `openclaw agents list`.")
        session_key = f"agent:{agent}:agentmesh:{await _native_session(turn)}"

        if earlier := await Record.load(turn):
            # A node that died left its run going. One that shut down aborted it, so it is run afresh.
            run = Run(gateway, turn, session_key, earlier, self._approver)
            if earlier.has_missed_words(turn):
                await run.abandon()
            else:
                with suppress(Aborted):
                    return await run.reply(sent_before=True)
        # The gateway's idempotency keys are global, and it answers a reused one with the old result.
        record = Record(id=f"agentmesh-{secrets.token_hex(16)}", corrections=len(turn.corrections))
        await record.store(turn)
        return await Run(gateway, turn, session_key, record, self._approver).reply(sent_before=False)

    def _endpoint(self, context: Context, *, is_approver: bool = False) -> Endpoint:
        offered = {"token": self.token, "password": self.password}
        return Endpoint(
            url=self.url,
            # A device of its own, so that the one which runs turns is never granted operator.admin.
            device=Device(context.state_dir / "approver" if is_approver else context.state_dir),
            more_scopes=(ADMIN_SCOPE if is_approver else APPROVALS_SCOPE,) if self.relay_approvals else (),
            secret={kind: secret for kind, secret in offered.items() if secret},
            tls_ca=self.tls_ca,
            tls_fingerprint=self.tls_fingerprint,
        )


async def _native_session(turn: Turn) -> str:
    """Random, because OpenClaw folds letter case, and other meshes may have our session keys too."""
    session: str | None = await turn.memory.get("session")
    if session is None:
        session = f"{'direct' if turn.origin.group is None else 'group'}:{secrets.token_hex(16)}"
        await turn.memory.put("session", session)
    return session
