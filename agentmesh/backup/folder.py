"""The state folder's files, into an archive and out of it. All of this blocks."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentmesh.backup.archive import FOLDERS, Item, Reader, Writer
from agentmesh.config.private_file import sync
from agentmesh.errors import UsageError

_STAGING = "restoring"


def save(state_dir: Path, writer: Writer, checkpoint: Callable[[], None]) -> None:
    """Follows no link below the two folders, and leaves out sockets and pipes."""
    waiting = [(state_dir / name).resolve() for name in FOLDERS]
    places = dict(zip(waiting, FOLDERS, strict=True))
    while waiting:
        checkpoint()
        path = waiting.pop()
        place = places.pop(path)
        # An agent at work may remove it at any moment.
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.lstat()
            mode, time = status.st_mode & 0o777, status.st_mtime
            if stat.S_ISDIR(status.st_mode):
                inside = {child: f"{place}/{child.name}" for child in path.iterdir()}
                item = Item(path=place, kind="folder", mode=mode, time=time)
                waiting += sorted(inside, reverse=True)
                places |= inside
            elif stat.S_ISLNK(status.st_mode):
                item = Item(path=place, kind="link", target=str(path.readlink()))
            elif stat.S_ISREG(status.st_mode):
                item = Item(path=place, kind="file", mode=mode, time=time)
                with path.open("rb") as file, writer.member(item.member) as member:
                    shutil.copyfileobj(file, member)
            else:
                continue
            writer.manifest.items.append(item)


def require_empty(state_dir: Path) -> None:
    """Folders with nothing in them don't count, since ``doctor`` leaves such."""
    for top in (state_dir / name for name in FOLDERS):
        for path in (top, *top.rglob("*")):
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                raise UsageError(
                    f"The state folder is not empty: it holds {path}. Move {state_dir} aside, or choose "
                    "another [mesh] state_dir."
                )


def stage(state_dir: Path, reader: Reader, checkpoint: Callable[[], None]) -> None:
    """Writes the files where no agent looks for them, so that a second try may throw them away."""
    staging, items = state_dir / _STAGING, reader.manifest.items
    discard(state_dir)
    staging.mkdir(mode=0o700)
    # Links come last: a file system that ignores case could take one for a folder of the archive.
    for item in sorted(items, key=lambda item: item.kind == "link"):
        checkpoint()
        path = staging / item.path
        if item.kind == "folder":
            path.mkdir(mode=0o700)
        elif item.kind == "link":
            path.symlink_to(item.target)
        else:
            with reader.content(item) as member, path.open("xb") as file:
                shutil.copyfileobj(member, file)
                file.flush()
                os.fsync(file.fileno())
    for item in items:
        if item.kind != "link":
            (staging / item.path).chmod(item.mode & 0o777 | (0o700 if item.kind == "folder" else 0))
            os.utime(staging / item.path, (item.time, item.time))


@contextmanager
def put_in_place(state_dir: Path) -> Iterator[None]:
    """Takes the files back if the block fails."""
    require_empty(state_dir)
    with ExitStack() as undo:
        for staged in list((state_dir / _STAGING).iterdir()):
            place = state_dir / staged.name
            for empty, _, _ in os.walk(place, topdown=False):
                Path(empty).rmdir()
            staged.rename(place)
            undo.callback(place.rename, staged)
        sync(state_dir)
        yield
        undo.pop_all()


def discard(state_dir: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(state_dir / _STAGING)
