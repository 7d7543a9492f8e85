"""Makes Claude Code ask where its settings allow every edit or every command. No mode undoes those."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_WHOLESALE = re.compile(r"(Bash|PowerShell|Edit|MultiEdit|NotebookEdit|Write)(\([*/:.~]*\))?")


def asking_settings(env: Mapping[str, str], workspace: Path) -> dict[str, Any]:
    """Settings for one session. A rule that asks wins over the same rule that allows."""
    own = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))
    # A workspace within a repository also gets the settings at its root.
    folders = [own, *(folder / ".claude" for folder in (workspace, *workspace.parents))]
    files = [folder / name for folder in folders for name in ("settings.json", "settings.local.json")]
    rules = {rule for file in files for rule in _allowed(file) if _WHOLESALE.fullmatch(rule)}
    # Its sandbox lets a command change the workspace.
    return {"permissions": {"ask": sorted(rules)}, "sandbox": {"autoAllowBashIfSandboxed": False}}


def _allowed(file: Path) -> list[str]:
    try:
        return [str(rule).strip() for rule in json.loads(file.read_bytes())["permissions"]["allow"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []
