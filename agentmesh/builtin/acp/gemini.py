"""Keeps the mesh's secrets from Gemini CLI, which loads the first ``.env`` in or above its folder.

No flag turns that off, and the setting that does would have to be written into its owner's files.
"""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from agentmesh.builtin.acp.dialect import Launch

_ITS_OWN = ("GEMINI_", "GOOGLE_")
_NAME = re.compile(r"[\w.-]+", re.ASCII)


def is_gemini(command: Sequence[str]) -> bool:
    return any(Path(word).name.startswith("gemini") or "gemini-cli" in word for word in command)


def shielded(launch: Launch, env_file: Path) -> Launch:
    """It loads no variable that it has already, even an empty one."""
    from dotenv.parser import parse_stream

    try:
        # As Gemini CLI does. The mesh also takes UTF-16, in which that finds no variable.
        text = env_file.read_text("utf-8-sig", errors="replace")
    except OSError:
        return launch
    names = (line.key for line in parse_stream(io.StringIO(text)) if line.key and _NAME.fullmatch(line.key))
    blanks = {name: "" for name in names if not name.startswith(_ITS_OWN)}
    return attrs.evolve(launch, env={**blanks, **launch.env})
