"""What systemd and launchd have in common."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

import anyio
import attrs

from agentmesh.errors import MeshError, UsageError
from agentmesh.service.job import Job


@attrs.frozen(kw_only=True)
class State:
    """What the manager says of a service."""

    #: None while no process runs.
    pid: int | None = None
    #: Of the last process, if it failed.
    exit_code: int | None = None


class Service(ABC):
    """The service of one mesh.toml. The file's path names it, so that each mesh has its own."""

    def __init__(self, config: Path) -> None:
        self.config = config
        folder = "-".join(re.findall(r"[a-z0-9]+", config.parent.name.lower()))[:40]
        digest = hashlib.sha256(os.fsencode(config)).hexdigest()[:8]
        self.name = "-".join(filter(None, ("agentmesh", folder, digest)))

    @property
    @abstractmethod
    def file(self) -> Path:
        """Where its definition is, once it is installed."""

    @property
    @abstractmethod
    def log_command(self) -> str:
        """A shell line that follows its log."""

    @abstractmethod
    def definition(self, job: Job) -> str:
        """The text of ``file``."""

    @abstractmethod
    def advice(self) -> str | None:
        """What keeps it from running while nobody is logged in."""

    @abstractmethod
    async def require_manager(self) -> None:
        """Raises ``UsageError`` if this user has none."""

    @abstractmethod
    async def state(self) -> State: ...

    @abstractmethod
    async def start(self) -> None:
        """Starts it from ``file`` as that now is, and at each login. One that runs is stopped first."""

    @abstractmethod
    async def remove(self) -> None:
        """Stops it, and deletes ``file``."""

    async def install(self, job: Job) -> None:
        text = self.definition(job)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(text, encoding="utf-8")
        # launchd refuses a file that others may write.
        self.file.chmod(0o644)
        await self.start()


async def tell(*command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Runs the manager's command, which bounds its own waits."""
    try:
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
    except FileNotFoundError:
        raise UsageError(
            f"There is no {command[0]} here. Have this machine's own supervisor run `agentmesh up`."
        ) from None
    said, complaint = (stream.decode(errors="replace").strip() for stream in (done.stdout, done.stderr))
    if check and done.returncode:
        raise MeshError(f"`{' '.join(command)}` failed: {complaint or said or done.returncode}")
    return subprocess.CompletedProcess(command, done.returncode, said, complaint)
