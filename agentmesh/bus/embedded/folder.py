"""The embedded server's part of the state folder: its files, its locks and its address."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import attrs

from agentmesh.bus.embedded import blocks, checksums
from agentmesh.bus.nats.disk import Disk
from agentmesh.config.private_file import write_private
from agentmesh.errors import ConfigError

FORMAT = 1

# A process that was just killed needs a moment to let go, and its server has to shut down first.
_OWNER_WAIT = 2.0
_SERVER_WAIT = 20.0


@attrs.frozen(kw_only=True)
class Address:
    """How programs on this machine reach the server."""

    host: str
    port: int
    token: str = attrs.field(repr=False)
    #: False for a token from mesh.toml, which must stop working once it is taken out of there.
    generated: bool
    tls: bool


class Folder:
    """The paths in a state folder that belong to its server, and the right to use them."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir.absolute()
        self.disk = Disk(self.state_dir)
        self.path = self.state_dir / "nats"
        self.config = self.path / "server.conf"
        self.log = self.path / "server.log"
        self.certificate = self.path / "certificate.pem"
        self.key = self.path / "key.pem"
        self._format = self.state_dir / "format"
        self._address = self.path / "address.json"
        self._comparison = self.path / "comparison.json"
        self._owner_lock = self.path / "owner.lock"
        self._store_lock = self.path / "store.lock"

    def check_format(self) -> None:
        try:
            found = self._format.read_text(errors="replace").strip()
        except FileNotFoundError:
            return
        if found != str(FORMAT):
            raise ConfigError(
                f"The state in {self.state_dir} has format {found[:20]!r}, and this agentmesh reads format "
                f"{FORMAT}. Upgrade agentmesh, or choose another [mesh] state_dir."
            )

    def create(self) -> None:
        if not self.state_dir.exists():
            self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self.state_dir / ".gitignore", b"*\n")  # It holds every message.

    def has_streams(self) -> bool:
        return any(self.path.glob("jetstream/*/streams/*"))

    @asynccontextmanager
    async def claimed(self) -> AsyncIterator[int]:
        """Makes the folder ours, and yields the descriptor that the server must hold.

        nats-server doesn't lock its store, and two servers on one store lose acknowledged messages.
        One lock is the mesh's and one the server's, which tells a running mesh, to be refused at
        once, from the server of a killed one, which is worth waiting for.
        """
        with ExitStack() as stack:
            try:
                self.check_format()
                self.create()
                self.path.mkdir(mode=0o700, exist_ok=True)
                self.path.chmod(0o700)
                owner = stack.enter_context(open(self._owner_lock, "ab", 0, opener=_private))
                store = stack.enter_context(open(self._store_lock, "ab", 0, opener=_private))
                if not await _lock(owner.fileno(), _OWNER_WAIT):
                    raise ConfigError(
                        f"Another mesh is running on {self.state_dir} (process "
                        f"{self._owner_lock.read_text()}). Stop it, or choose another [mesh] state_dir. "
                        "To share it, as a web server's workers must, run `agentmesh up` once and use "
                        "agentmesh.connect() in each of them."
                    )
                owner.truncate(0)
                owner.write(str(os.getpid()).encode())
                if not await _lock(store.fileno(), _SERVER_WAIT):
                    raise ConfigError(
                        f"The nats-server of an earlier mesh is still running on {self.state_dir}. "
                        f"Stop it; its process id is in {self.path / 'server.pid'}."
                    )
                if not self._format.exists():
                    write_private(self._format, f"{FORMAT}\n".encode())
            except OSError as error:
                raise self.unusable(error) from None
            yield store.fileno()

    def is_claimed(self) -> bool:
        try:
            with self._owner_lock.open("rb") as owner:
                fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def read_address(self) -> Address | None:
        try:
            return Address(**json.loads(self._address.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None  # It only saves clients a new look-up, so a damaged one is replaced.

    def write_address(self, address: Address) -> None:
        write_private(self._address, json.dumps(attrs.asdict(address)).encode())

    def compare_checksums(self) -> None:
        """Before the server starts. Damage stays noted until a node has dealt with it."""
        unmended = {stream: files for stream, files in self.read_comparison().items() if files}
        compared = checksums.compare(self.path)
        self.write_comparison(compared | unmended)
        for stream, files in compared.items():
            for block in [self.path / name for name in files if name.endswith(".blk")]:
                with suppress(FileNotFoundError):
                    shutil.copy(block, self.path / f"{stream}.{block.stem}.damaged")
                    index = str(block.with_suffix(".idx").relative_to(self.path))
                    blocks.cut_short(block, index_is_sound=index not in files)
        checksums.forget(self.path)

    def read_comparison(self) -> dict[str, list[str]]:
        """For each stream that had checksums at this start, its damaged files."""
        try:
            return dict(json.loads(self._comparison.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def write_comparison(self, streams: dict[str, list[str]]) -> None:
        if streams:
            write_private(self._comparison, json.dumps(streams).encode())
        else:
            self._comparison.unlink(missing_ok=True)

    def salvage(self, stream: str) -> Path:
        """Where the messages of a damaged stream are while it is written anew."""
        return self.path / f"{stream}.salvage"

    def unusable(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"Can't use the state folder {self.state_dir}: {error.strerror or error}. "
            "Set [mesh] state_dir to a folder that this user may read and write."
        )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


async def _lock(descriptor: int, patience: float) -> bool:
    deadline = anyio.current_time() + patience
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if anyio.current_time() > deadline:
                return False
            await anyio.sleep(0.02)
        else:
            return True
