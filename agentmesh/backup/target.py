"""The file that a backup goes to: where it may lie, and how it comes to be there whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from agentmesh.backup.archive import FOLDERS
from agentmesh.bus.embedded.folder import Folder
from agentmesh.config.private_file import writing_private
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
    with ExitStack() as stack:
        try:
            file = stack.enter_context(writing_private(path))
        except OSError as error:
            raise UsageError(f"Can't write in {path.parent.absolute()}: {error.strerror}.") from None
        yield file
        require_free(path, replace=replace)
