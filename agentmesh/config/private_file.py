"""Writes a file that is its owner's alone, so that neither a reader nor a power cut finds half of it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def writing_private(path: Path) -> Iterator[IO[bytes]]:
    """The file gets its name once all of it is on the disk. If the block fails, an earlier one stays."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".agentmesh-", suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
        with suppress(OSError):  # Not every file system syncs a folder.
            sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    with writing_private(path) as file:
        file.write(content)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
