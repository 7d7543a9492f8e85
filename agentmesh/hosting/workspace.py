"""Files into an agent's workspace, and out of it. All of this blocks, and belongs in a thread."""

from __future__ import annotations

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import attrs

from agentmesh import values
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES, Attachment, digest
from agentmesh.routing.files import not_sent, safe_name
from agentmesh.routing.text.markup import split_fences
from agentmesh.turn import Reply

_MEDIA = re.compile(r"^[ \t]*+MEDIA:[ \t]*+(?!https?://)(\S.{0,4095})(\n|\Z)", re.MULTILINE)
# A file's time comes from a coarser clock than ours.
_CLOCK_TICK = 0.02
_OUR_FOLDER = "[0-9a-f]" * 12


@attrs.frozen
class Workspace:
    """The folder that an agent works in."""

    path: Path
    #: The state folder, which stays shut where it lies inside.
    private: Path

    def save(self, occasion: str, attachment: Attachment, taken: list[Path]) -> Path:
        """Each occasion has a folder under ``inbox``. ``taken`` is what has been saved there before."""
        folder = self.path / "inbox" / digest(occasion)[:12]
        if not folder.resolve().is_relative_to(self.path.resolve()):
            raise OSError(f"{self.path / 'inbox'} leads out of the workspace")
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / safe_name(attachment.name)
        if path in taken:
            path = folder / f"{len(taken) + 1}-{path.name}"
        while path in taken:
            path = path.with_name(f"_{path.name}")
        # Never through a link that the agent may have left there.
        path.unlink(missing_ok=True)
        with path.open("xb") as file:
            file.write(attachment.data)
        return path

    def read(self, name: str) -> Attachment:
        """Raises ``ValueError`` with the cause."""
        try:
            return self._read(name.removeprefix("file://"))
        except (OSError, RuntimeError) as error:
            raise ValueError(getattr(error, "strerror", None) or "it can't be read") from None

    def has_changed(self, name: str, since: float) -> bool:
        """Whether a file of this name lies at the top of the workspace, and was written since then."""
        with suppress(OSError, ValueError):
            return "/" not in name and (self.path / name).lstat().st_mtime >= since - _CLOCK_TICK
        return False

    def attach_media(self, reply: Reply) -> Reply:
        """Turns the ``MEDIA:`` lines outside code into attachments."""
        attachments = list(reply.attachments)

        def attach(line: re.Match[str]) -> str:
            name = line[1].strip().strip("`'\"")
            try:
                if len(attachments) >= MAX_FILES:
                    raise ValueError(f"a message carries at most {MAX_FILES} files")
                attachments.append(self.read(name))
            except ValueError as error:
                return not_sent(name, str(error)) + line[2]
            return ""

        pieces = (
            piece if fenced else _MEDIA.sub(attach, piece) for piece, fenced in split_fences(reply.text)
        )
        return Reply("".join(pieces).strip(), attachments)

    def sweep(self, age: float) -> None:
        """Removes what was saved that long ago, unless the agent has changed it since."""
        inbox, oldest = self.path / "inbox", time.time() - age
        for folder in () if inbox.is_symlink() else inbox.glob(_OUR_FOLDER):
            with suppress(OSError):
                if max(path.lstat().st_mtime for path in (folder, *folder.rglob("*"))) < oldest:
                    shutil.rmtree(folder)

    def _read(self, name: str) -> Attachment:
        workspace, private = self.path.resolve(), self.private.resolve()
        path = (workspace / values.user_path(name)).resolve()
        if not path.is_relative_to(workspace) or (
            path.is_relative_to(private) and (workspace == private or not workspace.is_relative_to(private))
        ):
            raise ValueError("it is outside the workspace")
        if not path.is_file():
            raise ValueError("there is no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return Attachment.from_path(path)
