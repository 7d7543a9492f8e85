"""The Hermes on this machine: its program, its home, and the bot that its gateway runs."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from agentmesh.connector import UsageError
from agentmesh.hosts import Host, short_path
from agentmesh_hermes.home import default_home


def find(place: str | None) -> Host | None:
    """``place`` is the ``hermes`` program."""
    # An installer's folder may be on the PATH only from the next login on.
    folders = os.pathsep.join([*os.get_exec_path(), str(Path.home() / ".local" / "bin")])
    found = shutil.which(os.path.expanduser(place or "hermes"), path=folders)  # noqa: PTH111 - never raises
    if found is None:
        if place:
            raise UsageError(f"{place} is not a program. Give the path of `hermes`.")
        return None
    program, home = short_path(Path(found).absolute()), short_path(default_home({}))
    return Host(
        agent="hermes",
        description="Hermes Agent, with a terminal and a memory of its own",
        summary=f"Hermes at {program}, with its home in {home}",
        keys={"command": [program], "home": home},
        # Its default folder: named, it is also offered for files in a turn that brings none.
        options={"workspace": ".agentmesh/workspaces/hermes", "handover": "tools"},
    )


def polled_bots(home: Path | None) -> dict[str, Path]:
    """Each profile may run a gateway of its own."""
    home = home or default_home({})
    bots: dict[str, Path] = {}
    for folder in [home, *sorted(home.glob("profiles/*/"))]:
        bots |= _bot_of(folder)
    return bots


def _bot_of(home: Path) -> dict[str, Path]:
    from dotenv import dotenv_values
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    config, dotenv = home / "config.yaml", home / ".env"
    try:
        settings = YAML(typ="safe").load(config) if config.exists() else None
        variables = dotenv_values(dotenv)
    except (OSError, ValueError, YAMLError):
        # A parser's message may quote a secret.
        raise UsageError(f"config.yaml or .env in {home} can't be read. `hermes doctor` tells why.") from None
    telegram = _table(_table(settings, "platforms"), "telegram")
    if telegram.get("enabled") is False:
        return {}
    if token := variables.get("TELEGRAM_BOT_TOKEN"):
        return {token.strip(): dotenv}
    return {str(telegram["token"]).strip(): config} if telegram.get("enabled") and "token" in telegram else {}


def _table(parent: object, key: str) -> dict[str, Any]:
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}
