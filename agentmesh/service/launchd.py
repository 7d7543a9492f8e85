"""A mesh as a launch agent of macOS."""

from __future__ import annotations

import errno
import os
import plistlib
import re
import shlex
from pathlib import Path

import anyio

from agentmesh.errors import MeshError, UsageError
from agentmesh.service.job import Job
from agentmesh.service.manager import Service, State, tell

_POLL = 0.2


class LaunchAgent(Service):
    """A service that ``launchctl`` manages, in the user's login session."""

    @property
    def file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"

    @property
    def log_command(self) -> str:
        return f"tail -f {shlex.quote(str(self._log))}"

    def definition(self, job: Job) -> str:
        keys = {
            "Label": self.name,
            "ProgramArguments": job.command,
            "WorkingDirectory": str(job.config.parent),
            "EnvironmentVariables": dict(job.environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": job.stop_timeout,
            "Umask": 0o077,  # launchd makes the log, which holds what people wrote.
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        return plistlib.dumps(keys).decode()

    def advice(self) -> str | None:
        return "It runs only while you are logged in to this Mac, and the Mac is awake."

    async def require_manager(self) -> None:
        if (await tell("launchctl", "print", self._domain, check=False)).returncode:
            raise UsageError(
                "launchd has no session of this user. Log in at the Mac's screen, and try again."
            )

    async def state(self) -> State:
        said = (await tell("launchctl", "print", self._target, check=False)).stdout
        found = {key: int(number) or None for key, number in re.findall(r"(?m)^\t(\w[\w ]*) = (\d+)", said)}
        return State(pid=found.get("pid"), exit_code=found.get("last exit code"))

    async def start(self) -> None:
        await self._unload()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        await tell("launchctl", "enable", self._target)
        await tell("launchctl", "bootstrap", self._domain, str(self.file))

    async def remove(self) -> None:
        await self._unload()
        self.file.unlink(missing_ok=True)

    async def _unload(self) -> None:
        if await self._is_loaded():
            done = await tell("launchctl", "bootout", self._target, check=False)
            if done.returncode not in (0, errno.EINPROGRESS):
                raise MeshError(f"`launchctl bootout {self._target}` failed: {done.stderr}")
        # bootout may return while turns still finish. launchd ends them at ExitTimeOut.
        while await self._is_loaded():
            await anyio.sleep(_POLL)

    async def _is_loaded(self) -> bool:
        return not (await tell("launchctl", "print", self._target, check=False)).returncode

    @property
    def _log(self) -> Path:
        return Path.home() / "Library" / "Logs" / f"{self.name}.log"

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    @property
    def _target(self) -> str:
        return f"{self._domain}/{self.name}"
