"""Starts Hermes's script through ``prelude.py``, where ``command`` shows which Python runs it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

_PRELUDE = Path(__file__).with_name("prelude.py")
# What Hermes's installer puts on the PATH. Later ones name the Python before the script.
_SHIM = re.compile(
    r"#!/usr/bin/env bash\nunset PYTHONPATH\nunset PYTHONHOME\n"
    r'exec (?:"(?P<python>[^"$`\\]+)" )?"(?P<script>[^"$`\\]+)" "\$@"\n'
)


def with_prelude(command: Sequence[str], job: str) -> list[str] | None:
    """The command, started by the prelude's ``job``. None if it is no Python script, but a wrapper."""
    script, *arguments = command
    if shim := _SHIM.fullmatch(_head(script)):
        script = shim["script"]
        python = [shim["python"]] if shim["python"] else _interpreter(script)
        python = python and ["env", "-u", "PYTHONPATH", "-u", "PYTHONHOME", *python]
    else:
        python = _interpreter(script)
    # -P keeps this package's files from standing in for Hermes's modules.
    return [*python, "-P", str(_PRELUDE), job, script, *arguments] if python else None


def _interpreter(script: str) -> list[str] | None:
    first, _, rest = _head(script).partition("\n")
    if first.startswith("#!") and re.search(r"[/ ]python[\d.]*( -\w+)?$", first):
        return first[2:].split()
    # pip and uv write this when the interpreter's path is too long for the first line, or has a space.
    beside = Path(script).resolve().with_name("python")
    return [str(beside)] if rest.startswith("'''exec'") and beside.exists() else None


def _head(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return file.read(1024).decode(errors="replace")
    except OSError:
        return ""
