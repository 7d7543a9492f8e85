"""Carries out a plan. Every file is written in full beside its place before the first one is moved there."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import attrs

from agentmesh.link import CannotLink, Plan

_PRIVATE, _PUBLIC = 0o600, 0o644


class CannotEdit(CannotLink):
    """A file of the host's is one that only its owner can edit safely."""


@attrs.frozen
class Change:
    """One file of a host, before and after the link."""

    path: Path
    #: None if there was no file.
    old: bytes | None = attrs.field(repr=False)
    new: bytes = attrs.field(repr=False)
    mode: int
    backup: Path | None = None


def install(plan: Plan) -> list[Change]:
    """Returns the files that it changed, or raises ``CannotLink``."""
    try:
        edits = [_edited(path, edit) for path, edit in plan.edits.items()]
        files = [Change(path, _read(path), text.encode(), _PUBLIC) for path, text in plan.files.items()]
        # A running host reloads its configuration at once, so what that refers to goes first.
        changes = [change for change in (*files, *reversed(edits)) if change.new != change.old]
        _write(changes)
        for edit in edits:
            if edit.path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                edit.path.chmod(_PRIVATE)
    except OSError as error:
        raise CannotLink(_unusable(error)) from None
    return changes


def obstacle(plan: Plan) -> str | None:
    """Why ``install`` would refuse to edit the host's files. Writes nothing."""
    try:
        for path, edit in plan.edits.items():
            _edited(path, edit)
    except CannotLink as error:
        return str(error)
    except OSError as error:
        return _unusable(error)
    return None


def _unusable(error: OSError) -> str:
    return f"Can't use {error.filename or 'a file'}: {error.strerror or error}."


def _edited(path: Path, edit: Callable[[str], str]) -> Change:
    # Through a symbolic link, or the link itself would be replaced.
    path = Path(os.path.realpath(path))
    old = _read(path)
    try:
        new = edit((old or b"").decode()).encode()
        if old is not None and new != old and not os.access(path, os.W_OK):
            raise CannotLink("It is read-only.")
    except (CannotLink, UnicodeDecodeError) as error:
        cause = error if isinstance(error, CannotLink) else "It is not UTF-8 text."
        raise CannotEdit(f"Can't edit {path}. {cause}") from None
    return Change(path, old, new, _PRIVATE, backup=None if old is None else _free_backup(path))


def _read(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file():
        raise CannotLink(f"{path} is not a regular file. Nothing was changed.")
    return path.read_bytes()


def _free_backup(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.agentmesh-{number}.bak") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _write(changes: list[Change]) -> None:
    with ExitStack() as leftovers:
        moves = []
        for change in changes:
            if change.backup and change.old is not None:
                moves.append((_staged(leftovers, change.backup, change.old, _PRIVATE), change.backup))
            moves.append((_staged(leftovers, change.path, change.new, change.mode), change.path))
        for change in changes:
            if _read(change.path) != change.old:
                raise CannotLink(f"Another program has just written {change.path}. Run this again.")
        for staged, path in moves:
            staged.replace(path)


def _staged(leftovers: ExitStack, path: Path, data: bytes, mode: int) -> Path:
    _make_folder(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    staged = Path(name)
    leftovers.callback(staged.unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
    staged.chmod(mode)
    _give_to_owner(staged, like=path if path.exists() else path.parent)
    return staged


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        # OpenClaw refuses a plugin in a folder that others may write to.
        folder.mkdir(mode=0o755)
        _give_to_owner(folder, like=folder.parent)


def _give_to_owner(path: Path, *, like: Path) -> None:
    """Under sudo, a private file of root's would lock the host out of its own configuration."""
    owner = like.stat()
    with suppress(PermissionError):
        os.chown(path, owner.st_uid, owner.st_gid)
