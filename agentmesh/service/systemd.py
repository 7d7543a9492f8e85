"""A mesh as a unit of the user's own systemd."""

from __future__ import annotations

import getpass
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from agentmesh.errors import UsageError
from agentmesh.service.job import Job
from agentmesh.service.manager import Service, State, tell

_SYSTEMCTL = ("systemctl", "--user")
_LINGERING = Path("/var/lib/systemd/linger")

_UNIT = """\
# `agentmesh service install` writes this anew. Make your own changes with `systemctl --user edit`.
[Unit]
Description=agentmesh ({config})
# The network or a NATS server may be away for long, so never stop trying.
StartLimitIntervalSec=0

[Service]
Type=exec
WorkingDirectory={folder}/
# Secrets belong in .env, beside mesh.toml.
{environment}
ExecStart={start}
ExecReload={reload}
SyslogIdentifier=agentmesh

Restart=on-failure
RestartSec=5
# 2 is a wrong configuration, or a state folder that another mesh holds. A restart cures neither.
RestartPreventExitStatus=2
# One agent's program that runs out of memory must not end the others.
OOMPolicy=continue

# SIGTERM goes to the mesh alone: it needs its nats-server and its agents to finish the running turns.
KillMode=mixed
# Longer than [mesh] shutdown_grace.
TimeoutStopSec={stop_timeout}

[Install]
WantedBy=default.target
"""


class UserUnit(Service):
    """A service that ``systemctl --user`` manages."""

    @property
    def file(self) -> Path:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute()
        return settings / "systemd" / "user" / f"{self.name}.service"

    @property
    def log_command(self) -> str:
        return f"journalctl --user-unit {self.name} -f"

    def definition(self, job: Job) -> str:
        if re.search(r"""["'\\]""", job.program[0]):
            raise UsageError(
                f"systemd runs no program with a quote or a backslash in its path, as {job.program[0]} has. "
                "Install agentmesh in another folder."
            )
        unit = _UNIT.format(
            config=job.config,
            folder=job.config.parent,
            environment="\n".join(f"Environment={_quoted(f'{n}={v}')}" for n, v in job.environment.items()),
            start=_command_line(job.command),
            reload=_command_line([*job.program, "reload", "-c", str(job.config)]),
            stop_timeout=job.stop_timeout,
        )
        # Each of these settings takes % for the start of a specifier.
        return unit.replace("%", "%%")

    def advice(self) -> str | None:
        user = getpass.getuser()
        if os.path.lexists(_LINGERING / user):
            return None
        return (
            "It stops when you log out, and starts only when you log in. "
            f"To have it run from boot: loginctl enable-linger {shlex.quote(user)}"
        )

    async def require_manager(self) -> None:
        done = await tell(*_SYSTEMCTL, "show", "--property=Version", check=False)
        if done.returncode:
            raise UsageError(
                f"No systemd user manager answers ({done.stderr.rstrip('.')}). Log in as this user directly, "
                "not through su or sudo. In a container, or without systemd, have the machine's own "
                "supervisor run `agentmesh up`; `agentmesh service install --print` shows what it needs."
            )

    async def state(self) -> State:
        done = await tell(*_SYSTEMCTL, "show", "--property=MainPID,ExecMainStatus", self.file.name)
        found = {key: int(number) or None for key, number in re.findall(r"(\w+)=(\d+)", done.stdout)}
        return State(pid=found.get("MainPID"), exit_code=found.get("ExecMainStatus"))

    async def start(self) -> None:
        # By its path, since the manager may not share this shell's $XDG_CONFIG_HOME.
        await tell(*_SYSTEMCTL, "enable", str(self.file))
        await tell(*_SYSTEMCTL, "daemon-reload")
        await tell(*_SYSTEMCTL, "restart", self.file.name)

    async def remove(self) -> None:
        await tell(*_SYSTEMCTL, "stop", self.file.name, check=(await self.state()).pid is not None)
        # This fails for a unit that has not failed.
        await tell(*_SYSTEMCTL, "reset-failed", self.file.name, check=False)
        await tell(*_SYSTEMCTL, "disable", self.file.name)
        self.file.unlink(missing_ok=True)
        await tell(*_SYSTEMCTL, "daemon-reload")


def _command_line(words: Sequence[str]) -> str:
    # The colon makes $ an ordinary character.
    return ":" + " ".join(word if re.fullmatch(r"[\w/.=,-]+", word) else _quoted(word) for word in words)


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'
