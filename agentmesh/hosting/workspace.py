"""Files into an agent's workspace, and out of it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from agentmesh import values
from agentmesh.envelope import MAX_FILE_BYTES, MAX_FILES, Attachment, digest
from agentmesh.turn import Reply

_LONGEST_NAME_BYTES = 120
_FENCE = re.compile(r"\s*(```|~~~)")
_MEDIA = re.compile(r"\s*MEDIA:\s*(\S.*?)\s*")


def safe_name(name: str) -> str:
    """A name that stays in its folder, hides from no listing and needs no quoting."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    plain = re.sub(r"[^\w.-]+", "_", last).lstrip(".-")
    return plain.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore").lstrip(".-") or "file"


def save(workspace: Path, turn: str, attachments: Sequence[Attachment]) -> list[Path]:
    folder = workspace / "inbox" / digest(turn)[:12]
    if not folder.resolve().is_relative_to(workspace.resolve()):
        raise OSError(f"{workspace / 'inbox'} leads out of the workspace")
    folder.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    for number, attachment in enumerate(attachments, 1):
        path = folder / safe_name(attachment.name)
        while path in paths:
            path = path.with_name(f"{number}-{path.name}")
        # Never through a link that the agent may have left there.
        path.unlink(missing_ok=True)
        with path.open("xb") as file:
            file.write(attachment.data)
        paths.append(path)
    return paths


def attach_media(reply: Reply, workspace: Path, *, private: Path) -> Reply:
    """Turns ``MEDIA:`` lines into attachments. ``private`` is the state folder, which stays shut."""
    workspace, private = workspace.resolve(), private.resolve()
    lines, attachments, in_code = [], list(reply.attachments), False
    for line in reply.text.split("\n"):
        in_code ^= bool(_FENCE.match(line))
        media = None if in_code or len(line) > 4096 else _MEDIA.fullmatch(line)
        if media is None or media[1].startswith(("http://", "https://")):
            lines.append(line)
            continue
        name = media[1].strip("`'\"").removeprefix("file://")
        try:
            if len(attachments) >= MAX_FILES:
                raise ValueError(f"a message carries at most {MAX_FILES} files")
            attachments.append(_read(workspace, private, name))
        except (OSError, ValueError, RuntimeError) as error:
            lines.append(f"(The file {name} was not sent: {getattr(error, 'strerror', None) or error}.)")
    return Reply("\n".join(lines).strip(), attachments)


def _read(workspace: Path, private: Path, name: str) -> Attachment:
    path = (workspace / values.user_path(name)).resolve()
    if not path.is_relative_to(workspace) or (
        path.is_relative_to(private) and not workspace.is_relative_to(private)
    ):
        raise ValueError("it is outside the workspace")
    if not path.is_file():
        raise ValueError("there is no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
    return Attachment.from_path(path)
