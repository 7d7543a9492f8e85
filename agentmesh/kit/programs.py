"""Finds the program that a connector's ``command`` names."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from agentmesh import values
from agentmesh.connector import ConnectorError, Finding

__all__ = ["find_program", "require_program"]

_INSTALL = "Install it, or give its path in `command`."


def find_program(name: str, base_dir: Path, env: Mapping[str, str], install: str = _INSTALL) -> str | Finding:
    """Its absolute path, or why there is none. A relative path starts at ``base_dir``."""
    target = str(base_dir.absolute() / values.user_path(name)) if os.sep in name else name
    if found := shutil.which(target, path=env.get("PATH")):
        return str(Path(found).absolute())
    if os.sep in name and Path(target).is_file():
        cure = "Use chmod +x, or put its interpreter first in `command`."
        return Finding("error", f"{name!r} is not executable.", cure)
    as_list = 'No shell splits `command`: write it as a list, such as ["program", "--option"].'
    return Finding("error", f"The program {name!r} was not found.", as_list if " " in name else install)


def require_program(name: str, base_dir: Path, env: Mapping[str, str], install: str = _INSTALL) -> str:
    """As ``find_program``, but raises ``ConnectorError``."""
    found = find_program(name, base_dir, env, install)
    if isinstance(found, Finding):
        raise ConnectorError(f"{found.message} {found.cure}")
    return found
