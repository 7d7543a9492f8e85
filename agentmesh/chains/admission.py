"""The bounds on what comes in. They refuse new work only, so that accepted work can always finish."""

from __future__ import annotations

import time
from collections.abc import Sequence

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.room import Room
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES, MAX_ID_LENGTH, MAX_TEXT_BYTES, Attachment, Origin
from agentmesh.errors import Reason, Refused, UsageError

_REMEASURE_AFTER = 2.0
_MIB = 2**20


def clean(text: str) -> str:
    """The text with lone surrogates replaced, since nothing downstream could encode them."""
    if not isinstance(text, str):
        raise UsageError(f"A message must be text, not {type(text).__name__}.")
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def too_long(text: str) -> bool:
    return len(text) * 4 > MAX_TEXT_BYTES and len(text.encode(errors="replace")) > MAX_TEXT_BYTES


def check_size(text: str, attachments: Sequence[Attachment]) -> None:
    if not all(isinstance(file, Attachment) for file in attachments):
        raise UsageError("Each attachment must be an Attachment, such as Attachment.from_path(path).")
    if too_long(text):
        problem = f"The text is longer than {MAX_TEXT_BYTES // _MIB} MiB. Send it as a file."
    elif len(attachments) > MAX_FILES:
        problem = f"A message can carry {MAX_FILES} files, and this one has {len(attachments)}."
    elif large := next((file for file in attachments if len(file.data) > MAX_FILE_BYTES), None):
        problem = f"The file {large.name[:80]!r} is larger than {MAX_FILE_BYTES // _MIB} MiB."
    else:
        return
    raise Refused(problem, reason=Reason.TOO_LARGE)


def check_origin(origin: Origin) -> None:
    for field in ("channel", "account", "peer", "group", "thread", "name", "message_id"):
        if len(getattr(origin, field) or "") > MAX_ID_LENGTH:
            raise Refused(f"The {field} is longer than {MAX_ID_LENGTH} characters.", reason=Reason.TOO_LARGE)


@attrs.frozen
class DiskReport:
    """Both the question to the node that runs the embedded server, and its answer."""

    problem: str = ""


class Admission:
    """The gate for new work. It measures now and then and counts in between, so most cost no round trip."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._measured = -_REMEASURE_AFTER
        self._far_disk = DiskReport()
        self._store = Room()
        self._room: dict[str, int] = {}

    async def admit(self, mailboxes: Sequence[str], size: int) -> None:
        roster, disk = self._bus.roster, self._bus.wire.client.disk
        if disk and (problem := disk.problem(size)):
            disk.spend_reserve_if_needed()  # The refusal is itself stored, as an event and for a chat.
            raise Refused(problem, reason=Reason.STORAGE_FULL)
        if time.monotonic() - self._measured > _REMEASURE_AFTER:
            self._measured, self._room = time.monotonic(), {}
            self._store = await self._bus.room()
            if disk is None:
                answer = await self._bus.signals.ask("disk", DiskReport(), DiskReport, timeout=1)
                self._far_disk = answer or DiskReport()
        if self._far_disk.problem:
            raise Refused(self._far_disk.problem, reason=Reason.STORAGE_FULL)
        if problem := self._store.problem(size):
            raise Refused(problem, reason=Reason.STORAGE_FULL)
        if self._store.stored + size > roster.max_storage:
            raise Refused(
                f"The mesh's storage is full (max_storage = {roster.max_storage} bytes). "
                "Raise it, or shorten retention.",
                reason=Reason.STORAGE_FULL,
            )
        if self._store.messages >= roster.max_backlog:
            for mailbox in mailboxes:
                await self._take_room(mailbox, roster.max_backlog)
        self._store.take(size, len(mailboxes))

    async def _take_room(self, mailbox: str, limit: int) -> None:
        room = self._room.get(mailbox, 0)
        if room <= 0:
            room = limit - await self._bus.mailboxes.stored_count(mailbox)
        if room <= 0:
            room = limit - await self._bus.mailboxes.waiting_count(mailbox)
        if room <= 0:
            raise Refused(
                f"This session already has max_backlog = {limit} messages waiting. Send it again later.",
                reason=Reason.BACKLOG_FULL,
            )
        self._room[mailbox] = room - 1
