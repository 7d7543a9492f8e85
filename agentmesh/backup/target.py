"""The file that a backup goes to: where it may lie, and how it comes to be there whole."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from agentmesh.backup.archive import FOLDERS
from agentmesh.backup.folder import sync
from agentmesh.bus.embedded.folder import Folder
from agentmesh.errors import UsageError


def require_apart(path: Path, state_dir: Path, config: Path | None) -> None:
    """Not even ``--force`` replaces what the mesh needs."""
    place = path.resolve()
    if config and place in (config.resolve(), config.with_name(".env").resolve()):
        raise UsageError(
            f"{path} is the mesh's own file. Name the archive to write, such as mesh-backup.zip, and give "
            "mesh.toml with -c."
        )
    if any(
        place.is_relative_to((state_dir / name).resolve()) for name in (*FOLDERS, Folder(state_dir).path.name)
    ):
        raise UsageError(f"{path} would be in its own backup. Write it outside {state_dir}.")


def require_free(path: Path, *, replace: bool) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a file. Name the file to write, such as mesh-backup.zip.")
    if os.path.lexists(path) and not replace:
        raise UsageError(f"{path} exists already. Choose another name, or replace it with --force.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent} to write {path.name} in.")


@contextmanager
def drafted(path: Path, *, replace: bool) -> Iterator[IO[bytes]]:
    """The file is its owner's alone, and gets its name only once all of it is on the disk."""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".agentmesh-backup-", suffix=".part")
    except OSError as error:
        raise UsageError(f"Can't write in {path.parent.absolute()}: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        require_free(path, replace=replace)
        Path(draft).replace(path)
        with suppress(OSError):  # Not every file system syncs a folder.
            sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
