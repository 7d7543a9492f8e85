"""The disk under the embedded server, as every process on its machine can see it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import attrs

from agentmesh.settings import NatsSettings

#: New work is refused below this, or below a sixteenth of a very small disk.
LEAST_FREE = 8 * 2**20


@attrs.frozen
class Disk:
    """The file system that holds a state folder, and a reserve of space on it.

    nats-server stores nothing more after one failed write. So new work is refused a little before the
    disk is full, and the reserve is given up to let accepted work finish and senders be told.
    """

    folder: Path

    def problem(self, needed: int = 0) -> str:
        """Why no new work is taken, or "" if there is room for it."""
        free, least = self._space()
        if free - needed >= least:
            return ""
        return (
            f"The disk that holds {self.folder} is full ({free // 1024} KiB free), so new messages are "
            "refused. Free some space on it, and the mesh goes on by itself."
        )

    def is_exhausted(self) -> bool:
        """Whether there is no room even to run the server, and no reserve left to make some."""
        free, least = self._space()
        return free < least // 8 and not self._reserve.exists()

    def spend_reserve_if_needed(self) -> None:
        free, least = self._space()
        if free < least // 4:
            with suppress(OSError):
                self._reserve.unlink()

    def restore_reserve(self) -> None:
        free, least = self._space()
        if free > 2 * least and not self._reserve.exists():
            with suppress(OSError):
                self._reserve.touch(0o600)
                self._reserve.write_bytes(os.urandom(least // 2))  # Zeros might take no space.

    @property
    def _reserve(self) -> Path:
        return self.folder / "nats" / "reserve"

    def _space(self) -> tuple[int, int]:
        """The bytes that are free, and the fewest that should be."""
        try:
            disk = os.statvfs(self.folder)
        except OSError:
            return LEAST_FREE, 0  # A folder that is missing or closed to us has other errors to name it.
        no_inodes = disk.f_files and not disk.f_favail
        free = 0 if no_inodes else disk.f_bavail * disk.f_frsize
        return free, min(LEAST_FREE, disk.f_blocks * disk.f_frsize // 16)


@attrs.frozen(kw_only=True)
class EmbeddedSettings(NatsSettings):
    """The settings that reach the embedded server from its own machine.

    A shared one's certificate names its public address and not loopback. So ``tls_ca`` is that very
    certificate, and it alone is trusted, whatever names it holds.
    """

    disk: Disk
