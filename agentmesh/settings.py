"""The tables of mesh.toml, as values. A field with ``repr=False`` is a secret."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import attrs

from agentmesh import values

SessionPolicy = Literal["main", "per-peer", "per-channel-peer", "per-account-channel-peer"]


class _Unwritten(float):
    """A default that can be told from the same number in a user's file."""


def _seconds(value: float | str) -> float:
    return value if isinstance(value, _Unwritten) else values.seconds(value)


@attrs.frozen(kw_only=True)
class MeshSettings:
    """``[mesh]``"""

    name: str = "default"
    #: None means temporary state. A file's default is ".agentmesh", beside it.
    state_dir: Path | None = attrs.field(default=None, converter=values.optional_path)
    session: SessionPolicy = "per-channel-peer"
    max_hops: int = 10
    max_turns: int = 25
    max_unprompted: int = 60
    #: For one chain: tokens in and out together, and US dollars.
    max_tokens: int | None = None
    max_cost: float | None = None
    question_timeout: float = attrs.field(default=3600.0, converter=values.seconds)
    max_backlog: int = 10_000
    max_storage: int = attrs.field(default=10 * 10**9, converter=values.byte_size)
    cooldown: float = attrs.field(default=15 * 60.0, converter=values.seconds)
    retention: float = attrs.field(default=7 * 86400.0, converter=values.seconds)
    #: How long running turns may go on after SIGTERM.
    shutdown_grace: float = attrs.field(default=20.0, converter=values.seconds)
    #: False keeps the text of messages out of events and logs.
    log_text: bool = True


@attrs.frozen(kw_only=True)
class NatsSettings:
    """``[nats]``. With no ``url`` the mesh runs its own server."""

    url: tuple[str, ...] = attrs.field(default=(), converter=values.strings, repr=False)
    #: Shares the embedded server with other nodes. Needs ``token``, ``tls_cert`` and ``tls_key``.
    listen: str | None = None
    token: str | None = attrs.field(default=None, repr=False)
    user: str | None = None
    password: str | None = attrs.field(default=None, repr=False)
    nkey: str | None = attrs.field(default=None, repr=False)
    creds: Path | None = attrs.field(default=None, converter=values.optional_path)
    tls_ca: Path | None = attrs.field(default=None, converter=values.optional_path)
    tls_cert: Path | None = attrs.field(default=None, converter=values.optional_path)
    tls_key: Path | None = attrs.field(default=None, converter=values.optional_path)
    replicas: int = 1


@attrs.frozen(kw_only=True)
class HttpSettings:
    """``[http]``"""

    #: None means 127.0.0.1:8750, or a free port if that one is taken.
    listen: str | None = None
    #: For reading the dashboard and metrics. None means one that the mesh makes.
    token: str | None = attrs.field(default=None, repr=False)
    #: Names besides the listening address that may stand in a Host or Origin header.
    hosts: tuple[str, ...] = attrs.field(default=(), converter=values.strings)


@attrs.frozen(kw_only=True)
class Price:
    """An agent's ``price``, in US dollars for a million tokens."""

    input: float
    output: float
    #: None means the same as ``input``.
    cached: float | None = None


@attrs.frozen(kw_only=True)
class AgentOptions:
    """The keys that every ``[agents.NAME]`` takes, whatever its type."""

    enabled: bool = True
    description: str = ""
    #: How it appears in a chat: its name, and the URL of its picture.
    display_name: str = ""
    avatar: str = ""
    aliases: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    triggers: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    #: None means all others.
    may_call: tuple[str, ...] | None = attrs.field(default=None, converter=values.optional_strings)
    may_post: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    timeout: float = attrs.field(default=_Unwritten(2 * 3600), converter=_seconds)
    #: None means ten minutes; or, where ``timeout`` is written, no limit but that.
    idle_timeout: float | None = attrs.field(default=None, converter=values.optional_seconds)
    #: None means what suits its type.
    briefing: Literal["full", "task"] | None = None
    handover: Literal["mention", "tools"] = "mention"
    #: None means what suits its type.
    hear_failures: bool | None = None
    fallback: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    #: None means the mesh's policy.
    session: SessionPolicy | None = None
    #: None means the number that suits the connector.
    concurrency: int | None = None
    approvals: Literal["ask", "deny", "allow"] = "ask"
    mode: Literal["session", "run"] = "session"
    idle_reset: float | None = attrs.field(default=None, converter=values.optional_seconds)
    topic_reset: bool = False
    workspace: Path | None = attrs.field(default=None, converter=values.optional_path)
    instructions: str = ""
    deliverables: tuple[str, ...] = attrs.field(default=(), converter=values.strings)
    results_dir: Path | None = attrs.field(default=None, converter=values.optional_path)
    #: None means the mesh's.
    question_timeout: float | None = attrs.field(default=None, converter=values.optional_seconds)
    #: None means the host's own figure, or else that of the price table.
    price: Price | None = None
    #: For the last 24 hours.
    daily_tokens: int | None = None
    daily_cost: float | None = None

    @property
    def longest_idle(self) -> float:
        """The seconds for which a turn may give no sign of work."""
        return self.idle_timeout or (600.0 if isinstance(self.timeout, _Unwritten) else self.timeout)


@attrs.frozen(kw_only=True)
class ChannelOptions:
    """The keys that every ``[channels.NAME]`` takes, whatever its type."""

    enabled: bool = True
    agent: str | None = None
    #: None means all.
    may_call: tuple[str, ...] | None = attrs.field(default=None, converter=values.optional_strings)
    require_mention: bool = True
    #: Whether the chat sees handovers and results. None means what suits the connector.
    mirror: bool | None = None
    max_per_minute: int = 600
    #: For so long after an agent's answer in a group, that person's next message needs no mention.
    follow_up: float = attrs.field(default=0.0, converter=values.seconds)
    #: For each person, and the last 24 hours.
    daily_tokens: int | None = None
    daily_cost: float | None = None


@attrs.frozen(kw_only=True)
class Match:
    """The ``match`` of a route. None matches anything."""

    channel: str | None = None
    account: str | None = None
    chat: str | None = attrs.field(default=None, converter=values.optional_id)
    thread: str | None = attrs.field(default=None, converter=values.optional_id)
    peer: str | None = attrs.field(default=None, converter=values.optional_id)


@attrs.frozen(kw_only=True)
class Route:
    """``[[routes]]``"""

    match: Match
    agent: str


@attrs.frozen(kw_only=True)
class Schedule:
    """``[[schedules]]``"""

    cron: str
    agent: str
    text: str
    timezone: str = "UTC"
    #: ``channel:chat[:thread]``
    to: str | None = None
