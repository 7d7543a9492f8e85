"""What the history says of chains."""

from __future__ import annotations

from typing import Literal, get_args

import attrs

from agentmesh.envelope import Kind, Question
from agentmesh.usage import Usage

#: A turn is at work; none has begun; or an agent waits for the person's answer.
Open = Literal["running", "queued", "waiting"]
Ended = Literal["completed", "silent", "stopped", "failed"]
OPEN: tuple[str, ...] = get_args(Open)
STATUSES: tuple[str, ...] = (*OPEN, *get_args(Ended))

NO_TEXT = "No text is shown, because [mesh] log_text is false."


@attrs.frozen(kw_only=True)
class Row:
    """One chain in a list, as its first message and its latest state tell it."""

    chain: str
    status: Open | Ended
    #: The first cause of a stop or a failure.
    reason: str | None
    #: Who got the first message; or said it, if it was a post.
    agent: str
    #: The origin's id, its display name or "", and its channel's type.
    peer: str
    name: str
    channel: str
    #: Of the first message: the peer, unless an agent began the chain.
    sender: str
    time: float
    #: The start of the first message. It ends in "…" if there is more.
    text: str
    turns: int
    usage: Usage
    #: After a search, the words around the first hit in a later message.
    match: str = ""


@attrs.frozen(kw_only=True)
class Page:
    """Some rows, newest first. A page may be short, or empty, and still have a ``cursor``."""

    rows: tuple[Row, ...]
    #: Where the next page begins. None if there is nothing older.
    cursor: str | None
    #: Why there is no text, or "".
    withheld: str = ""


@attrs.frozen(kw_only=True)
class File:
    """A message's file. The name and the media type are untrusted."""

    name: str
    media_type: str
    size: int
    #: For ``History.file``.
    ref: str


@attrs.frozen(kw_only=True)
class Line:
    """One message, whole."""

    #: The same as in events.
    id: str
    parent: str | None
    time: float
    kind: Kind
    sender: str
    #: An agent's name, or "" for the origin.
    recipient: str
    text: str
    files: tuple[File, ...]
    #: A notice's reason code, or why the message was not passed on.
    reason: str | None
    interim: bool


@attrs.frozen(kw_only=True)
class OpenWork:
    """A turn that has not ended."""

    #: Its message's id.
    id: str
    agent: str
    status: Open
    #: When its message was sent; or, if it is waiting, its question.
    since: float


@attrs.frozen(kw_only=True)
class Transcript(Row):
    """One chain, whole. Its ``text`` is not cut."""

    messages: tuple[Line, ...]
    #: None while it is open.
    ended: float | None
    open: tuple[OpenWork, ...]
    questions: tuple[Question, ...]
    #: Whether a limit stopped it at a place from which ``resume`` can go on.
    can_continue: bool
    #: Why there is no text, or "".
    withheld: str = ""
