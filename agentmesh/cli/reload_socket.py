"""How ``reload`` reaches ``up``: a Unix socket in the state folder, with one JSON object a line.

NATS would not do: the file's new ``[nats]`` may lead elsewhere, and any client there could set a reload off.
At a first ``GO``, ``up`` reads and checks the file. At a second it takes it. Each gets an ``Answer``.
"""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
import attrs
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from agentmesh.bus.records.codec import decode, encode
from agentmesh.config.changes import Change
from agentmesh.envelope import digest

GO = b"go\n"
#: The other end has left.
GONE = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError)

_LONGEST_ANSWER = 64 * 2**20
_LONGEST_ADDRESS = 100


@attrs.frozen(kw_only=True)
class Answer:
    """What one ``up`` says of a reload."""

    #: Mistakes in the file.
    problems: tuple[str, ...] = ()
    #: Any other cause for which it was not taken.
    failure: str = ""
    changes: tuple[Change, ...] = ()
    #: By agent: the turns that still run on a connector which was replaced or removed.
    finishing: dict[str, int] = attrs.Factory(dict)
    #: By name: why a connector that was started is not up.
    down: dict[str, str] = attrs.Factory(dict)


async def send(stream: SocketStream, answer: Answer) -> None:
    await stream.send(encode(answer) + b"\n")


async def receive(stream: SocketStream) -> Answer:
    return decode(Answer, await BufferedByteReceiveStream(stream).receive_until(b"\n", _LONGEST_ANSWER))


@asynccontextmanager
async def listening(state_dir: Path, file: Path) -> AsyncIterator[SocketListener]:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = state_dir / f"{_prefix(file)}{secrets.token_hex(3)}.sock"
    with _short(path) as address:
        listener = await anyio.create_unix_listener(address, mode=0o600)
    try:
        async with listener:
            yield listener
    finally:
        path.unlink(missing_ok=True)


async def connect_to_all(state_dir: Path, file: Path) -> list[SocketStream]:
    """To each ``up`` of this file, always in the same order. The sockets of killed ones are removed."""
    streams: list[SocketStream] = []
    with suppress(FileNotFoundError, NotADirectoryError):
        # Not `glob`, to which a folder that can't be read looks empty.
        for path in sorted(path for path in state_dir.iterdir() if path.name.startswith(_prefix(file))):
            try:
                with _short(path) as address:
                    streams.append(await anyio.connect_unix(address))
            except OSError as error:
                if not isinstance(error.__cause__ or error, ConnectionRefusedError | FileNotFoundError):
                    raise
                path.unlink(missing_ok=True)
    return streams


def _prefix(file: Path) -> str:
    """Several files can share a state folder. The file itself may be a link that is pointed anew."""
    return f"reload-{digest(str(file.parent.resolve() / file.name))[:8]}-"


@contextmanager
def _short(path: Path) -> Iterator[Path]:
    """The system bounds a socket's address, so a long one goes through a link."""
    if len(bytes(path)) <= _LONGEST_ADDRESS:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s").symlink_to(path.parent.absolute())
        yield Path(folder, "s", path.name)
