"""How a chain ended."""

from __future__ import annotations

from typing import Any, Literal

import attrs

from agentmesh.envelope import Attachment, Kind, Question
from agentmesh.usage import Usage

Status = Literal["completed", "silent", "stopped", "failed", "timeout"]


@attrs.frozen(kw_only=True)
class Message:
    """One line of a transcript."""

    id: str
    kind: Kind
    sender: str
    #: An agent's name, or "" for the origin.
    recipient: str
    text: str
    hops_left: int
    #: A notice's reason code, or why the message was not passed on.
    reason: str | None
    #: The id of the message whose turn sent this one.
    parent: str | None
    time: float
    #: The names of its files.
    files: tuple[str, ...]
    #: Whether the origin's agent wrote this while it handed over; on a reply, that it repeats such words.
    interim: bool = False
    #: On the notice that puts it.
    question: Question | None = None


@attrs.frozen(kw_only=True)
class Report:
    """The result file of an agent that has a ``results_dir``. The paths are on that agent's machine."""

    path: str
    status: str
    summary: str
    report_path: str | None = None
    error: str | None = None


@attrs.frozen(kw_only=True)
class Result:
    """How a chain ended. It never changes; only ``timeout`` says no more than that the waiter gave up."""

    status: Status
    #: The first cause of a stop or a failure.
    reason: str | None = None
    #: Every reply to the origin, joined.
    text: str = ""
    chain: str
    #: How many turns ran.
    turns: int = 0
    transcript: tuple[Message, ...] = ()
    #: The files of the replies.
    attachments: tuple[Attachment, ...] = ()
    report: Report | None = None
    usage: Usage = attrs.Factory(Usage)
    #: After ``ask(output=)``, the reply as that type. None unless the status is ``completed``.
    output: Any = None

    @property
    def notices(self) -> tuple[Message, ...]:
        return tuple(message for message in self.transcript if message.kind is Kind.NOTICE)

    @property
    def interim(self) -> tuple[Message, ...]:
        """What the origin's agent wrote while it handed over."""
        return tuple(
            message for message in self.transcript if message.interim and message.kind is not Kind.REPLY
        )

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values. Files are described, without their content."""
        fields = attrs.asdict(self, filter=lambda field, _: field.name not in ("attachments", "output"))
        files = [{"name": a.name, "media_type": a.media_type, "size": len(a.data)} for a in self.attachments]
        return fields | {"attachments": files, "interim": [attrs.asdict(m) for m in self.interim]}
