"""What can be wrong with the ``.env`` of a mesh.toml that loads."""

from __future__ import annotations

import shlex
import stat
from pathlib import Path

from agentmesh.config.env_file import EnvFile
from agentmesh.connector import ConfigError, Finding


def findings(config: Path) -> list[Finding]:
    """Empty if there is no such file, or nothing in it."""
    try:
        env = EnvFile.beside(config)
    except ConfigError as error:
        return [Finding("warning", problem, "Mend it, or none of it is used.") for problem in error.problems]
    if env.path is None or not (env.values or env.unclear):
        return []
    found = [Finding("warning", problem) for problem in env.unclear.values()]
    if env.path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        cure = f"Run `chmod 600 {shlex.quote(str(env.path))}`."
        found.append(Finding("warning", "Other users of this machine may read or change it.", cure))
    if overruled := [name for name, value in env.values.items() if env.get(name) != value]:
        message = f"The environment has another value for {', '.join(overruled)}, and wins."
        found.append(Finding("warning", message, "Unset it there, or make the two agree."))
    return found or [Finding("ok", "Only its owner can read it.")]
