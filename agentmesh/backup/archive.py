"""The archive: a zip file of messages and files, as docs/reference/backup-format.md describes it."""

from __future__ import annotations

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import attrs

from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import Stored
from agentmesh.bus.records.codec import NEWEST_FORMAT, Unreadable, from_fields, to_fields
from agentmesh.errors import UsageError

FORMAT = 1
#: What is kept of the state folder. The rest is the server's, or is made again.
FOLDERS = ("connectors", "workspaces")

_MANIFEST = "agentmesh-backup.json"
_HEAD = re.compile(rb"(\d+) (\S+) (\d+)\n")
_LONGEST_LINE = 8192
_LARGEST_MESSAGE = 64 * 2**20
_BLOCK = 2**20
# All the ways in which zipfile, json and our own checks say that bytes are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    Unreadable,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
    OSError,
    OverflowError,
)


@attrs.define(kw_only=True)
class Copy:
    """What the archive has of one stream."""

    #: Those of its settings that don't depend on the server.
    config: dict[str, Any]
    #: The sequence up to which it was read.
    last: int = 0
    #: The members that hold its messages, in the order in which they are stored again.
    parts: list[str] = attrs.Factory(list)

    @property
    def is_table(self) -> bool:
        """Whether its records are rewritten. Otherwise it is a log, which only grows and ages."""
        return bool(self.config.get("max_msgs_per_subject", 0) > 0)


@attrs.frozen(kw_only=True)
class Item:
    """A file, a folder or a link in the state folder."""

    path: str
    kind: str
    mode: int = 0
    time: float = 0.0
    target: str = ""

    @property
    def member(self) -> str:
        return "folder/" + quote(os.fsencode(self.path))


@attrs.define(kw_only=True)
class Manifest:
    """What an archive holds. It is written last."""

    mesh: str
    time: float
    #: The newest format that a record in it can have.
    records: int
    #: Entries of the chains' stream up to this one were there before the cursors and the mail were read.
    settled: int = 0
    #: The role and name of each agent and channel that has had mail.
    owners: list[tuple[str, str]] = attrs.Factory(list)
    streams: dict[str, Copy] = attrs.Factory(dict)
    items: list[Item] = attrs.Factory(list)


def frame(message: Stored) -> bytes:
    return b"%d %s %d\n%s\n" % (message.seq, message.subject.encode(), len(message.data), message.data)


class Writer:
    """An archive that is being written, one member at a time."""

    def __init__(self, zipped: zipfile.ZipFile, manifest: Manifest) -> None:
        self._zipped = zipped
        self.manifest = manifest

    def part(self, stream: str) -> IO[bytes]:
        parts = self.manifest.streams[stream].parts
        parts.append(f"streams/{stream}/{len(parts) + 1}")
        return self.member(parts[-1])

    def member(self, name: str) -> IO[bytes]:
        return self._zipped.open(name, "w", force_zip64=True)


@contextmanager
def writing(file: IO[bytes], manifest: Manifest) -> Iterator[Writer]:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        yield Writer(zipped, manifest)
        zipped.writestr(_MANIFEST, json.dumps({"format": FORMAT} | to_fields(manifest)))


class Reader:
    """An archive of which every byte that a restore uses has been read and found sound."""

    def __init__(self, zipped: zipfile.ZipFile, manifest: Manifest) -> None:
        self._zipped = zipped
        self.manifest = manifest
        self.largest_message = 0
        layout = Layout(manifest.mesh)
        _require(layout.mail.name in manifest.streams, "it has no mail stream")
        _require(all(role in ("agent", "channel") for role, _ in manifest.owners), "an owner has no role")
        for name, copy in manifest.streams.items():
            _require(layout.owns(name, copy.config["subjects"]), f"{name!r} is no stream of its mesh")
            starts, last = tuple(subject.rstrip(">") for subject in copy.config["subjects"]), 0
            for message in self.messages(name):
                _require(message.subject.startswith(starts), f"{message.subject!r} is not in {name}")
                _require(copy.is_table or last < message.seq <= copy.last, f"{name} is out of order")
                self.largest_message, last = max(self.largest_message, len(message.data)), message.seq
        self._check_items()

    def messages(self, stream: str) -> Iterator[Stored]:
        for part in self.manifest.streams[stream].parts:
            with self._zipped.open(part) as member:
                while line := member.readline(_LONGEST_LINE):
                    if not (head := _HEAD.fullmatch(line)):
                        raise ValueError(f"{part} has a line that begins no message")
                    seq, subject, size = head.groups()
                    _require(int(size) <= _LARGEST_MESSAGE, f"{part} has a wrong length")
                    data = member.read(int(size))
                    _require(member.read(1) == b"\n", f"{part} ends within a message")
                    yield Stored(int(seq), subject.decode(), data)

    def size(self, members: Iterable[str]) -> int:
        """Their bytes, unpacked."""
        return sum(self._zipped.getinfo(name).file_size for name in members)

    def content(self, item: Item) -> IO[bytes]:
        return self._zipped.open(item.member)

    def _check_items(self) -> None:
        """Each lies in a folder that came before it, so none is reached through a link or by going up."""
        kinds: dict[str, str] = {}
        for item in self.manifest.items:
            parent, _, name = item.path.rpartition("/")
            is_inside = item.path in FOLDERS or kinds.get(parent) == "folder"
            is_plain = name not in ("", ".", "..") and "\0" not in name
            _require(is_inside and is_plain, f"{item.path!r} has no place in the state folder")
            _require(item.path not in kinds, f"{item.path!r} comes twice")
            allowed = ("folder", "file", "link") if parent else ("folder",)
            _require(item.kind in allowed, f"{item.path!r} can't be a {item.kind!r}")
            kinds[item.path] = item.kind
            if item.kind == "file":
                with self.content(item) as member:
                    while member.read(_BLOCK):
                        pass


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from None
    with file:
        if not file.seekable():
            raise UsageError(f"{path} is a pipe, and a backup is read twice. Save it to a file first.")
        try:
            zipped = zipfile.ZipFile(file)
            reader = Reader(zipped, _manifest(path, json.loads(zipped.read(_MANIFEST))))
        except UsageError:
            raise
        except _DAMAGE as error:
            raise UsageError(
                f"{path} is cut off or damaged, or is no backup of agentmesh ({str(error)[:200]}). "
                "Nothing was restored."
            ) from None
        yield reader


def _manifest(path: Path, fields: dict[str, Any]) -> Manifest:
    if fields["format"] > FORMAT or fields["records"] > NEWEST_FORMAT:
        raise UsageError(f"{path} was made by a later release of agentmesh. Upgrade this one to restore it.")
    return from_fields(Manifest, fields)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
