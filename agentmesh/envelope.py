"""What travels between agents and channels."""

from __future__ import annotations

import hashlib
import json
import mimetypes
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import ClassVar

import attrs

from agentmesh.errors import UsageError

MAX_TEXT_BYTES = 4 * 1024 * 1024
MAX_FILE_BYTES = 50 * 1024 * 1024
MAX_FILES = 32
MAX_ID_LENGTH = 1024

#: The ``Origin.channel`` of a chain that an agent began by itself. The account is the agent's name.
AGENT_CHANNEL = "agent"


def digest(*parts: str | int | None) -> str:
    """32 hex digits that stand for the parts. Safe in a subject, whatever the parts hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Kind(StrEnum):
    """What a message is to its chain."""

    REQUEST = "request"
    TASK = "task"
    RESULT = "result"
    REPLY = "reply"
    NOTICE = "notice"
    PROGRESS = "progress"


@attrs.frozen(kw_only=True)
class Origin:
    """The return address of a chain."""

    channel: str = "api"
    account: str = "default"
    peer: str = "local"
    group: str | None = None
    thread: str | None = None
    #: The peer's display name. Untrusted.
    name: str = ""
    #: The channel's own id of the message that began the chain.
    message_id: str | None = None
    #: The ``[channels.NAME]`` that delivers to this origin. Clients have none: they read the result.
    via: str | None = None
    #: False for bots, agents and schedules, who can approve nothing.
    person: bool = True
    #: Where the ids hold, if a client merely claims them: the channel's NAME, or ``~NAME`` if that is taken.
    id_space: str | None = None

    @property
    def chat(self) -> str:
        return self.peer if self.group is None else self.group

    @property
    def conversation(self) -> str:
        """An id for the chat and thread. In a group it is the same for all of our bots."""
        if self.group is None:
            return digest("direct", self.channel, self.account, self.peer, self.thread)
        return digest("group", self.id_space or self.channel, self.group, self.thread)


@attrs.frozen(init=False)
class Attachment:
    """A file with its content. The name is untrusted. Without a ``media_type``, the name suggests one."""

    name: str
    data: bytes = attrs.field(repr=lambda data: f"<{len(data)} bytes>")
    media_type: str

    def __init__(self, name: str, data: bytes, media_type: str | None = None) -> None:
        if not isinstance(name, str) or not isinstance(media_type, str | None):
            raise UsageError("An attachment's name and media_type must be text.")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"An attachment's data must be bytes, not {type(data).__name__}.")
        name = name[-MAX_ID_LENGTH:]
        media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        self.__attrs_init__(name, bytes(data), media_type[:MAX_ID_LENGTH])

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Attachment:
        return cls(Path(path).name, Path(path).read_bytes())

    @property
    def is_image(self) -> bool:
        """Whether this is an image of a type that models read."""
        return self.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")


@attrs.frozen
class FileRef:
    """A file whose content is in the object store."""

    name: str
    media_type: str
    size: int
    sha256: str
    key: str


@attrs.frozen(kw_only=True)
class Caller:
    """One entry in the stack of agents that wait for an answer."""

    agent: str
    #: The turn that called. None when the agent called from outside the chain: the answer is then a reply.
    turn: str | None = None
    #: The id of the task that this caller sent.
    task: str = ""
    #: The session that a blocking call keeps occupied.
    session: str | None = None
    blocking: bool = False


@attrs.frozen(kw_only=True)
class Answer:
    """How one task settled: with text, with a failure, or with neither."""

    agent: str
    text: str = ""
    files: tuple[FileRef, ...] = ()
    hops_left: int = 0
    reason: str | None = None
    detail: str = ""
    #: In place of the text and files: the id of the result, in the chain's log, that holds them.
    held_by: str | None = None
    #: The turns whose failure this outcome reports.
    failures: tuple[str, ...] = ()

    @property
    def given(self) -> bool:
        return bool(self.text or self.files)


@attrs.frozen(kw_only=True)
class Remark:
    """Where the chain's log holds something that an agent said."""

    number: int
    id: str
    #: The revision of the entry before the one that holds it.
    after: int
    speakers: tuple[str, ...]
    recipient: str = ""
    parent: str | None = None


@attrs.frozen(kw_only=True)
class Question:
    """What an agent asks of the person who began its chain. The words are plain text, and untrusted."""

    id: str
    chain: str
    agent: str
    text: str
    #: Suggestions. Any other answer will do as well.
    options: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Envelope:
    """One message of a chain. A message that starts a turn gives the turn its id."""

    FORMAT: ClassVar[int] = 3

    id: str
    chain: str
    kind: Kind
    sender: str
    #: An agent's name, or "" for the origin.
    recipient: str = ""
    text: str = ""
    origin: Origin
    time: float = 0.0
    #: The turn that sent it.
    parent: str | None = None
    session: str = ""
    #: A message needs one hop to start a turn.
    hops_left: int = 0
    callers: tuple[Caller, ...] = ()
    files: tuple[FileRef, ...] = ()
    #: A notice's reason code, or why this message was not passed on.
    reason: str | None = None
    #: The chain's budget, on a first message that was stored with no chain record.
    max_turns: int | None = None
    #: Another chain, whose budget this turn also draws on.
    lender: str | None = None
    #: The request's place in its group's recent messages.
    line: int | None = None
    #: For a chat, the message to show before this one.
    after: str | None = None
    #: Whether the origin's agent wrote this while it handed over; on a reply, that it repeats such words.
    interim: bool = False
    #: For a task: what other agents have said since its recipient's last turn.
    context: tuple[Remark, ...] = ()
    #: On a first message with no record: whether the client shows what is said on the way.
    watched: bool = False
    #: Whether its turn is under a budget.
    metered: bool = False
    #: On the notice that puts it.
    question: Question | None = None
    #: When a request was sent, if its channel says so.
    sent: float | None = None
    #: Whether it was set aside on its way to a chat, so that ``time`` is that of its retry.
    retried: bool = False

    @property
    def format(self) -> int:
        return self.FORMAT if self.metered or self.question else 1

    @property
    def starts_turn(self) -> bool:
        return bool(self.session) and self.reason is None

    @property
    def blocker(self) -> str | None:
        """The session of the nearest caller that is blocked until this message has been dealt with."""
        return next((caller.session for caller in reversed(self.callers) if caller.blocking), None)
