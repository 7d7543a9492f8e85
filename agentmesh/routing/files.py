"""Which files go with a message, and what they are called."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from agentmesh.envelope import FileRef

Files = tuple[FileRef, ...]

_LONGEST_NAME_BYTES = 120


def merged(*lots: Files) -> Files:
    """A later file replaces an earlier one of the same name. Namesakes that came together stay."""
    files: Files = ()
    for lot in lots:
        names = {file.name for file in lot}
        files = (*(file for file in files if file.name not in names), *lot)
    return files


def names_of(files: Iterable[FileRef]) -> str:
    return ", ".join(safe_name(file.name) for file in files)


def not_sent(name: str, cause: str) -> str:
    """For a reply. The name is code, so that it mentions nobody and is no markup."""
    return f"(The file `{' '.join(name[-200:].replace('`', ' ').split())}` was not sent: {cause}.)"


def safe_name(name: str) -> str:
    """A name that stays in its folder, hides from no listing and needs no quoting."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1]
    plain = re.sub(r"[^\w.-]+", "_", last).lstrip(".-")
    return plain.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore").lstrip(".-") or "file"
