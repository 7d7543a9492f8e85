"""The interface that every connector implements, and everything that it needs from the mesh."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import ClassVar, Literal, Protocol, runtime_checkable

import attrs

from agentmesh.chat import COMMANDS, Approval, Inbound, Inbox, Outbound, Progress, Verdict
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES, MAX_TEXT_BYTES, Attachment, Kind, Origin, Question
from agentmesh.errors import (
    AgentError,
    BusError,
    ConfigError,
    ConnectorError,
    Reason,
    Refused,
    Unavailable,
    UsageError,
    innermost,
)
from agentmesh.redaction import redact, register_secret
from agentmesh.settings import AgentOptions
from agentmesh.tasks import background
from agentmesh.turn import Reply, Store, Turn

__all__ = [
    "COMMANDS",
    "MAX_FILES",
    "MAX_FILE_BYTES",
    "MAX_TEXT_BYTES",
    "AgentConnector",
    "AgentError",
    "AgentTraits",
    "Approval",
    "AsksApproval",
    "Attachment",
    "BusError",
    "ChannelConnector",
    "ChannelTraits",
    "ConfigError",
    "Connector",
    "ConnectorError",
    "Context",
    "Finding",
    "Inbound",
    "Inbox",
    "Kind",
    "Origin",
    "Outbound",
    "Progress",
    "Question",
    "Reason",
    "Refused",
    "Reply",
    "Setup",
    "ShowsProgress",
    "Store",
    "TakesSteering",
    "Turn",
    "Unavailable",
    "UsageError",
    "Verdict",
    "background",
    "innermost",
    "redact",
    "register_secret",
]


@attrs.frozen
class Finding:
    """One line of ``agentmesh doctor``."""

    level: Literal["ok", "warning", "error"]
    message: str
    cure: str = ""


class Context(Protocol):
    """What the mesh lends a running connector."""

    @property
    def name(self) -> str:
        """The NAME of ``[agents.NAME]`` or ``[channels.NAME]``."""

    @property
    def log(self) -> logging.Logger:
        """A logger that hides secrets. Keep the text of messages out of it."""

    @property
    def store(self) -> Store:
        """This connector's values, shared by all nodes that run it."""

    @property
    def base_dir(self) -> Path:
        """The folder of mesh.toml."""

    @property
    def state_dir(self) -> Path:
        """A private folder on this machine, for this connector alone."""

    @property
    def workspace(self) -> Path:
        """The agent's ``workspace``, or one in the state folder. It exists."""

    @property
    def options(self) -> AgentOptions:
        """The agent's common keys; the defaults for a channel."""

    def environment(self, turn: Turn | None = None) -> dict[str, str]:
        """The environment for a child process: ours, less the mesh's secrets, plus ``AGENTMESH_*``.

        With a turn, what the child calls belongs to that turn's chain.
        """

    def report(self, problem: str | None) -> None:
        """Marks the connector as down for this cause while it heals itself, or with None as up again."""


class Connector(ABC):  # noqa: B024 - its two subclasses hold the abstract methods
    """An attrs class whose fields are its mesh.toml keys.

    A field with ``repr=False`` is a secret. A ``Path`` field is relative to mesh.toml. Fields with
    ``init=False`` are the connector's own state. Converters and validators raise ``ValueError``.
    """

    def verify(self, base_dir: Path) -> None:  # noqa: B027 - most connectors have nothing to add
        """Runs when mesh.toml is read. Raises ``ConfigError`` for a mistake that no single key shows."""

    def running(self, context: Context) -> AbstractAsyncContextManager[None]:
        """Connects, and cleans up at the end.

        After an error the mesh enters it again with backoff, and messages wait. After a
        ``ConnectorError`` it does so only slowly, and turns fail meanwhile with that error's text.
        """
        return nullcontext()

    async def check(self, context: Context) -> list[Finding]:
        """Tries the connection for ``doctor``, with no mesh running: ``context.store`` is not there."""
        return []


@attrs.frozen(kw_only=True)
class AgentTraits:
    """What an agent connector can do. The mesh adapts to it and the contract tests follow it."""

    #: Where it remembers a session: nowhere, on the node's own disk, or where every node can reach it.
    sessions: Literal["none", "local", "shared"] = "none"
    #: What it gets in ``turn.attachments``. Other files are saved in the workspace, or left out with a note.
    attachments: Literal["none", "images", "all"] = "none"
    #: Whether it works in ``context.workspace``, so that files can be saved there and sent from there.
    workspace: bool = False
    #: Whether it calls ``turn.progress`` with partial text.
    streaming: bool = False
    #: Whether it needs ``turn.tools.url``.
    mcp: bool = False
    #: Whether it calls ``turn.tools.expect`` for every call that a turn makes over MCP.
    announces_calls: bool = False
    #: How many turns one process runs at once, unless the user says otherwise.
    concurrency: int = 8
    #: How many seconds a cancelled turn may keep its session while it tidies up.
    time_to_stop: float = 60.0
    #: The most that it gives to ``turn.spend``: nothing, counts of tokens, or their cost too.
    usage: Literal["none", "tokens", "cost"] = "none"


class AgentConnector(Connector):
    """Something that answers."""

    traits: ClassVar[AgentTraits] = AgentTraits()

    @abstractmethod
    async def take_turn(self, turn: Turn) -> Reply | str | None:
        """Runs one turn; a session has only one at a time. None, blank text or a marker is silence.

        A timeout, a stop and a shutdown all arrive as cancellation. Raise ``Unavailable`` if nothing was
        started and the message should wait. Any other error fails the turn.
        """


@runtime_checkable
class TakesSteering(Protocol):
    """An agent whose host can take a correction into a running turn."""

    async def steer(self, turn: Turn, text: str) -> bool:
        """True once the model has been given the text. After False the turn starts again, with the text.

        If the turn ends first, this is cancelled, and the turn starts again too.
        """


@attrs.frozen(kw_only=True)
class ChannelTraits:
    """How the mesh treats a channel connector."""

    #: Whether clients choose their own ids. The channel's name then stands for its type in session keys.
    chosen_ids: bool = False
    #: Whether the chat sees handovers and results, unless the user says otherwise.
    mirror: bool = True
    #: Whether it carries files.
    files: bool = False
    #: Whether an id may hold ":", which in ``channel:chat:thread`` then starts a thread only after a group.
    colons_in_ids: bool = False
    #: Whether it passes strangers' messages to ``Gate.hears``, so that ``agentmesh invite`` works.
    invitations: bool = False
    #: What people type before a command's name, for the mesh's hints. The connector submits it as "/".
    command_prefix: str = "/"


@attrs.frozen(kw_only=True)
class Setup:
    """What ``agentmesh init`` and ``invite`` need to know of a platform. Each key comes with what it is."""

    #: The platform's name.
    title: str
    #: Those that the file takes from variables.
    secrets: Mapping[str, str]
    #: Those that it asks for.
    keys: Mapping[str, str] = attrs.field(factory=dict)
    #: What ``allow`` holds, as in "your user id, such as 42".
    allow: str
    #: How people find the bot. The fields are what the channel has announced: ``username`` and ``self_id``.
    bot: str = "{username}"
    #: A URL that sends an invitation's ``code`` to that ``bot``, if the platform has one.
    link: str = ""


class ChannelConnector(Connector):
    """Where people are. One node at a time runs it; any others stand by."""

    traits: ClassVar[ChannelTraits] = ChannelTraits()
    #: With this, ``agentmesh init`` offers the channel.
    setup: ClassVar[Setup | None] = None

    @abstractmethod
    async def listen(self, inbox: Inbox) -> None:
        """Submits what arrives, until cancelled. Errors are treated as those of ``running``."""

    @abstractmethod
    async def send(self, message: Outbound) -> None:
        """Delivers one message. A chat has only one at a time, in order, and this may take long.

        ``ConnectorError`` sets the message aside. After ``Unavailable`` it waits and is offered again,
        for as long as ``retention``. Any other error is tried three times.
        """


@runtime_checkable
class ShowsProgress(Protocol):
    """A channel that shows typing or streamed text."""

    async def show_progress(self, progress: Progress) -> None:
        """Called in order, for all chats. It must not wait on the network."""


@runtime_checkable
class AsksApproval(Protocol):
    """A channel that can put a yes-or-no question to a person."""

    async def ask_approval(self, approval: Approval) -> Verdict:
        """Waits for the answer of ``approval.origin.peer``. Cancelled when time is up."""
