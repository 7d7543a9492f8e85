"""The secrets that ``agentmesh init`` puts into ``.env``."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import typer

from agentmesh.cli import output
from agentmesh.config.env_file import EnvFile
from agentmesh.config.private_file import write_private
from agentmesh.config.source import read_text
from agentmesh.errors import UsageError
from agentmesh.hosts import Secret


def gather(secrets: Sequence[Secret], env: EnvFile, may_ask: bool) -> dict[str, str]:
    """The values that the file lacks, from the hosts' files or from the person at the terminal."""
    values = {}
    for secret in secrets:
        if secret.variable not in env.values:
            values[secret.variable] = secret.value or (_ask(secret) if may_ask else "")
        elif secret.value and secret.value != env.values[secret.variable]:
            output.say((f"{env.path} has another {secret.variable} than its host.", "yellow"), " It is kept.")
    return {name: value for name, value in values.items() if value}


def add(path: Path, values: Mapping[str, str]) -> None:
    """Adds to the file, which is then its owner's alone, and ignored by git."""
    lines = read_text(path, ".env").removesuffix("\n").split("\n") if path.exists() else []
    for name, value in values.items():
        escaped = re.sub(r"['\\]", r"\\\g<0>", value)
        lines.append(f"{name}='{escaped}'")
    try:
        _keep_out_of_git(path)
        write_private(path.resolve(), "\n".join([*lines, ""]).encode())
    except OSError as error:
        raise UsageError(f"{error.filename or path} can't be written: {error.strerror}.") from None


def _ask(secret: Secret) -> str:
    question = f"Paste {secret.meaning} (not shown; Enter leaves it for later)"
    return str(typer.prompt(question, default="", show_default=False, hide_input=True)).strip()


def _keep_out_of_git(path: Path) -> None:
    with path.with_name(".gitignore").open("a+b") as file:
        file.seek(0)
        rules = file.read()
        if not {b".env", b"/.env"} & set(rules.splitlines()):
            file.write(b"/.env\n" if rules[-1:] in b"\n" else b"\n/.env\n")
