"""Checksums of the store's files, taken when the server has stopped and compared before it starts again.

nats-server passes over a damaged record in silence. The watchdog runs this file, so it uses only the
standard library.
"""

import json
import zlib
from pathlib import Path

_FILE = "checksums.json"
# Stopping and starting must stay quick, so the largest streams of a large store are left out.
_MOST_BYTES = 2**30


def record(folder: Path) -> None:
    streams = {
        stream: [path for path in stream.rglob("*") if path.is_file()]
        for stream in folder.glob("jetstream/*/streams/*")
    }
    sizes = {stream: sum(path.stat().st_size for path in paths) for stream, paths in streams.items()}
    files: dict[str, int | None] = {}
    total = 0
    for stream in sorted(streams, key=sizes.__getitem__):
        total += sizes[stream]
        if total > _MOST_BYTES:
            break
        files |= {str(path.relative_to(folder)): _checksum(path) for path in streams[stream]}
    (folder / _FILE).write_text(json.dumps({"run": _run(folder), "files": files}))


def compare(folder: Path) -> dict[str, list[str]]:
    """For each stream that has checksums, its files that have changed or are gone."""
    try:
        recorded = json.loads((folder / _FILE).read_bytes())
        files = dict(recorded["files"]) if recorded["run"] == _run(folder) else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}  # The server was killed, or the disk was full when it stopped.
    streams: dict[str, list[str]] = {}
    for name, checksum in files.items():
        changed = streams.setdefault(name.partition("/streams/")[2].partition("/")[0], [])
        if _checksum(folder / name) != checksum:
            changed.append(name)
    return streams


def forget(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def _run(folder: Path) -> int | None:
    """Differs after any later run of the server, also by a release that takes no checksums."""
    return _checksum(folder / "server.log")


def _checksum(path: Path) -> int | None:
    try:
        return zlib.crc32(path.read_bytes())
    except OSError:
        return None
