"""The ``.env`` beside mesh.toml, which gives the variables that the environment lacks."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import attrs

from agentmesh.config.source import read_text
from agentmesh.errors import ConfigError

_MOST_PROBLEMS = 10
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
# Values that other readers of such files take in other ways, each with its cure.
_UNCLEAR = (
    (
        r"\$\{[A-Za-z_]|\$\(.*\)|(^|:)\$[A-Z][A-Z0-9_]*(/|:|$)",
        "holds $NAME, ${...} or $(...), and nothing is expanded here. "
        "Write the value itself, in single quotes.",
    ),
    (r"^[“”‘’„＂].*[“”‘’＂]$", "is in curly quotes. Replace them with straight ones."),
)
# These say which agent and mesh a process belongs to. `agentmesh link` writes them into a host's own .env.
_NEVER_LENT = re.compile(r"AGENTMESH_(?!NATS_SERVER$)")
# How to reach the network and where a program lives. Any other line may be a secret, whatever its name.
_FOR_CHILDREN = re.compile(r"^SSL_CERT_|_(PROXY|CA_CERTS|CA_BUNDLE|HOME)$", re.IGNORECASE)

#: What was put into ``os.environ``, and from which file. It must not pass for the environment's own.
_lent: dict[str, tuple[str, Path | None]] = {}


@attrs.frozen
class EnvFile:
    """One reading of a ``.env``. It is empty if there is no such file."""

    path: Path | None = None
    values: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    #: For each variable that is left out of ``values``, why.
    unclear: Mapping[str, str] = attrs.Factory(dict)

    @classmethod
    def beside(cls, config: Path) -> EnvFile:
        path = config.with_name(".env")
        # A folder of this name is a virtual environment.
        if not os.path.lexists(path) or os.path.isdir(path):  # noqa: PTH112 - never raises
            return cls(path)
        values: dict[str, str] = {}
        unclear, problems = {}, []
        for line, name, value, is_literal in _assignments(read_text(path, ".env")):
            where = f"{path}, line {line}"
            if name is None or value is None or not _NAME.fullmatch(name) or "\0" in value:
                # Not even the name is shown: it may be a token that was pasted alone.
                problems.append(f"{where}: expected NAME=value, with any quote closed, or a # comment.")
            elif not is_literal and (cure := next((c for p, c in _UNCLEAR if re.search(p, value)), "")):
                unclear[name] = f"{where}: the value of {name} {cure}"
                values.pop(name, None)
            else:
                values[name] = value
                unclear.pop(name, None)
            if len(problems) == _MOST_PROBLEMS:
                break
        if problems:
            raise ConfigError(*problems)
        return cls(path, values, unclear)

    def get(self, name: str) -> str | None:
        """The environment's value, or else the file's."""
        return os.environ[name] if is_inherited(name) else self.values.get(name)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Puts the values into ``os.environ``, for libraries and handlers. Only an error takes them back."""
        before = {name: value for name, (value, path) in _lent.items() if path == self.path}
        self._lend({n: _as_variable(n, v) for n, v in self.values.items() if not _NEVER_LENT.match(n)})
        try:
            yield
        except BaseException:
            self._lend(before)
            raise

    def _lend(self, values: Mapping[str, str]) -> None:
        for name in [name for name, (_, path) in _lent.items() if path == self.path and name not in values]:
            if not is_inherited(name):
                os.environ.pop(name, None)
            del _lent[name]
        for name, value in values.items():
            if not is_inherited(name):
                _lent[name] = value, self.path
                os.environ[name] = value


def is_inherited(name: str) -> bool:
    """Whether the environment has this variable from somewhere other than a ``.env``."""
    return name in os.environ and (name not in _lent or _lent[name][0] != os.environ[name])


def has_lent(config: Path) -> bool:
    """Whether the environment holds anything from the ``.env`` beside this file."""
    return any(path == config.with_name(".env") for _, path in _lent.values())


def inheritable() -> dict[str, str]:
    """The environment, less what a ``.env`` gave to this process alone."""
    return {n: value for n, value in os.environ.items() if is_inherited(n) or _FOR_CHILDREN.search(n)}


def _as_variable(name: str, value: str) -> str:
    # As UTF-8, also in a locale that could not hold it.
    value = os.fsdecode(value.encode())
    # Programs expect a shell to have done this.
    return os.path.expanduser(value) if _FOR_CHILDREN.search(name) else value  # noqa: PTH111 - never raises


def _assignments(text: str) -> Iterator[tuple[int, str | None, str | None, bool]]:
    """Each one's line, name and value, and whether that is in single quotes."""
    # `dotenv_values` would skip a wrong line.
    from dotenv.parser import parse_stream

    for name, value, (written, line), is_wrong in parse_stream(io.StringIO(text)):
        if name is not None or is_wrong:
            blank_lines = written.removesuffix(written.lstrip()).count("\n")
            yield line + blank_lines, name, value, written.partition("=")[2].lstrip().startswith("'")
