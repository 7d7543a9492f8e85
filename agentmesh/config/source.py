"""Finds the file and parses it, however an editor saved it."""

from __future__ import annotations

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from agentmesh import values
from agentmesh.errors import ConfigError

BACKSLASH_CURE = "In a Windows path use forward slashes, or single quotes: 'C:\\Users\\ann'."

_LARGEST_FILE = 16 * 1024 * 1024
# What a line that TOML rejects may hold, with the cure. The line is never shown: it may hold a secret.
_CURES = (
    (r"^[^\"'#]*[“”‘’„＂]|=\s*\"[^\"]*[“”][\s\],]*$", 'Replace the curly quotes with straight ones (").'),
    (r"^[^\"'#]*[＝，［］【】：]|\"\s*，", "Replace the full-width punctuation with ASCII."),
    (r"^[^\"'#]*[\u00a0\u200b\u3000\ufeff]|[\u00a0\u200b\u3000]\s*$", "Retype its spaces: one is not ASCII."),
    (r'"[^"]*\\[^"\\]', BACKSLASH_CURE),
    (r"^\s*\[[^\"']*[^\x00-\x7f]", 'Put a name that is not ASCII in quotes: [agents."桐香"].'),
    (r"^\s*[^\s=\"'#]*[^\x00-\x7f][^\s=]*\s*=", "Put a key that is not ASCII in quotes."),
    (r"=\s*(True|False|TRUE|FALSE|yes|no|on|off)\s*(#|$)", "Write true or false, in lower case."),
    (r"^\s*```", "Remove the lines of backticks that were copied with it."),
    (r"^\s*(;|//)", "A comment begins with #."),
    (r"^\s*[\w-]+\s*:", "Write key = value."),
    (
        r"^[^=]*=\s*\[?\s*(?!true\b|false\b|[\d_.+-]+\s*(#|,|\]|$))[^\s\"'\[{]",
        'Put text in quotes: key = "text".',
    ),
)


def named_config(path: str | Path | None) -> Path:
    """This path, or else ``$AGENTMESH_CONFIG``, or else ``./mesh.toml``. It need not exist."""
    named = values.user_path(path or os.environ.get("AGENTMESH_CONFIG") or "mesh.toml")
    return named / "mesh.toml" if os.path.isdir(named) else named  # noqa: PTH112 - never raises


def find_config(path: str | Path | None) -> Path:
    """The file to read, which exists."""
    variable = None if path else os.environ.get("AGENTMESH_CONFIG")
    found = named_config(path).absolute()
    try:
        found.stat()
    except (FileNotFoundError, NotADirectoryError):
        named_by = ", which $AGENTMESH_CONFIG names" if variable else ""
        raise ConfigError(
            f"There is no file {found}{named_by}. Give the path of your mesh.toml, or write one with "
            "`agentmesh init`."
        ) from None
    except OSError as error:
        raise ConfigError(f"{found} can't be read: {error.strerror}.") from None
    return found


def read_text(path: Path, kind: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise ConfigError(f"{path} is over 16 MiB, too large for a {kind}. Is it the right file?")
    try:
        return re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data))).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path} is not {error.encoding.upper()} text (at line {line}). Save it as UTF-8."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, "mesh.toml")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_cure(text, str(error))}".rstrip()) from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} is not valid TOML: a value is too long or nested too deeply.") from None


def _cure(text: str, complaint: str) -> str:
    if "twice" in complaint or "overwrite" in complaint:
        return "Each key and table may appear only once; routes and schedules take double brackets."
    where = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(where[1]) - 1 if where else -1][:500]
    return next((cure for pattern, cure in _CURES if re.search(pattern, line)), "")
