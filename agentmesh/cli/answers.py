"""Prints what a chain says to its origin: replies on standard output, all else on standard error."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from agentmesh import values
from agentmesh.cli import output
from agentmesh.errors import MeshError, Reason

if TYPE_CHECKING:
    from agentmesh.envelope import Attachment
    from agentmesh.result import Message, Result

# The mesh's own words for it name a chat's commands.
_QUEUED = "This message waits behind other work. `agentmesh status` shows that chain, for `steer` or `stop`."


class Printer:
    """Standard output ends up holding ``Result.text`` and a newline."""

    def __init__(self, *, stops: bool = True) -> None:
        #: Off when a terminal puts them.
        self.shows_questions = True
        #: Whether a timeout stops the chain.
        self._stops = stops
        self._shown: set[str] = set()
        self._replied = False

    async def show(self, message: Message) -> None:
        self._shown.add(message.id)
        if message.kind == "reply":
            self._reply(message.text)
        elif message.interim:
            output.note((f"{message.sender}: ", "dim"), message.text)
        elif message.kind == "notice" and (self.shows_questions or not message.question):
            output.note(
                ("mesh: ", "bold yellow"), _QUEUED if message.reason == Reason.QUEUED else message.text
            )

    async def finish(self, result: Result, timeout: float) -> None:
        """A call by an agent gets its answer whole, with nothing shown on the way."""
        for message in result.transcript:
            if message.id not in self._shown:
                await self.show(message)
        if not self._replied:
            self._reply(result.text)
        if result.status == "timeout":
            still = f"No end within {values.duration_text(timeout)}. The work goes on."
            output.note(("mesh: ", "bold yellow"), timed_out(timeout) if self._stops else still)
        elif result.reason and not result.notices:
            output.note(("mesh: ", "bold yellow"), f"{result.status} ({result.reason})")

    def _reply(self, text: str) -> None:
        if text:
            output.verbatim(f"\n{text}\n" if self._replied else f"{text}\n")
            self._replied = True


def timed_out(timeout: float) -> str:
    return f"Timed out after {values.duration_text(timeout)}, and stopped the work. --timeout allows longer."


def problem(result: Result, timeout: float) -> str | None:
    """Why the chain did not end well."""
    if result.status == "timeout":
        return timed_out(timeout)
    return next((notice.text for notice in result.notices if notice.reason == result.reason), result.reason)


def save_files(result: Result, folder: Path | None) -> list[Path]:
    """Never overwrites a file."""
    if folder is None:
        if result.attachments:
            names = ", ".join(output.one_line(file.name, 80) for file in result.attachments)
            output.note(
                ("mesh: ", "bold yellow"), f"The reply has files ({names}). --save-to DIR keeps them."
            )
        return []
    try:
        paths = [_save(file, folder) for file in result.attachments]
    except OSError as error:
        raise MeshError(f"The reply's files can't be saved in {folder}: {error.strerror}.") from None
    for path in paths:
        output.note(f"Saved {path}")
    return paths


def _save(file: Attachment, folder: Path) -> Path:
    from agentmesh.routing.files import safe_name

    path = first = folder.absolute() / safe_name(file.name)
    numbers = itertools.count(2)
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            with path.open("xb") as saved:
                saved.write(file.data)
            return path
        except FileExistsError:
            path = first.with_stem(f"{first.stem}-{next(numbers)}")
