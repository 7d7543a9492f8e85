"""Which folder Hermes takes for its home, and the settings that it keeps there."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from agentmesh import values
from agentmesh.link import CannotLink

_PROFILE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def default_home(environment: Mapping[str, str]) -> Path:
    """The home that Hermes starts from, given these variables on top of ours."""
    return values.user_path(_variable("HERMES_HOME", environment) or _usual_home(environment)).absolute()


def home_in_use(environment: Mapping[str, str], command: Sequence[str] = ()) -> Path:
    """The folder of the profile that the command names or that `hermes profile use` chose, if any."""
    home, usual = default_home(environment), _usual_home(environment)
    is_profile = home.parent.name == "profiles"
    if home.resolve().is_relative_to(usual.resolve()):
        root = usual
    else:
        root = home.parents[1] if is_profile else home
    profile = _named_profile(command) or (None if is_profile else _active_profile(root))
    if profile is None:
        return home
    return root if profile == "default" else root / "profiles" / profile


def approval_settings(home: Path) -> dict[str, Any]:
    """Empty if config.yaml can't be read. Hermes then goes by its defaults too."""
    from agentmesh_hermes import yaml_edits

    with suppress(OSError, ValueError, CannotLink):
        settings = yaml_edits.load((home / "config.yaml").read_text(encoding="utf-8")).get("approvals")
        if isinstance(settings, dict):
            return settings
    return {}


def _usual_home(environment: Mapping[str, str]) -> Path:
    return Path(_variable("HOME", environment) or Path.home()) / ".hermes"


def _variable(name: str, environment: Mapping[str, str]) -> str | None:
    return environment.get(name, os.environ.get(name))


def _named_profile(command: Sequence[str]) -> str | None:
    words = [part for word in command for part in word.split("=", 1)]
    # A wrapper has options of its own, such as ssh's -p.
    start = max((place for place, word in enumerate(words) if Path(word).name == "hermes"), default=0)
    named = (name for flag, name in pairwise(words[start:]) if flag in ("-p", "--profile"))
    return next(filter(_PROFILE_NAME.fullmatch, named), None)


def _active_profile(root: Path) -> str | None:
    with suppress(OSError, ValueError):
        name = (root / "active_profile").read_text(encoding="utf-8-sig").strip().lower()
        if name != "default" and _PROFILE_NAME.fullmatch(name):
            return name
    return None
