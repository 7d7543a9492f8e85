"""``${VAR}`` in the file's values, and which of them are secrets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentmesh.config.env_file import EnvFile
from agentmesh.redaction import register_secret

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^{}]*))?\})?")
_SECRET_NAME = re.compile(
    r"(?:(?<!max_)tokens?|passw(?:or)?d|secrets?|(?:api|n|_|-|^)keys?|authorization|credentials?)$",
    re.IGNORECASE,
)
# A secret table such as ``env`` may pass these on. No program runs without them.
_ORDINARY = frozenset({"HOME", "LANG", "PATH", "PWD", "SHELL", "TMPDIR", "USER", "USERPROFILE"})
# Those that `agentmesh init` writes into the file, and can give the value of.
_HOST_SECRETS = frozenset({"OPENCLAW_TOKEN", "OPENCLAW_PASSWORD"})


class Expanded(str):
    """Text that came from a variable, and so may stand for a number or a boolean."""


def expand(value: Any, env: EnvFile, faults: list[str]) -> Any:
    """The value with its variables replaced. What can't be is None, or left out of its list or table."""
    if isinstance(value, list):
        return [item for item in (expand(item, env, faults) for item in value) if item is not None]
    if isinstance(value, dict):
        return {key: new for key, item in value.items() if (new := expand(item, env, faults)) is not None}
    if not isinstance(value, str) or "${" not in value:
        return value
    known_faults = len(faults)
    text = _REFERENCE.sub(lambda reference: _replace(reference, env, faults), value)
    return Expanded(text) if len(faults) == known_faults else None


def plain(value: Any) -> Any:
    """The value with ordinary strings in place of ``Expanded`` ones."""
    if type(value) is list:
        return [plain(item) for item in value]
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, Expanded) else value


def _replace(reference: re.Match[str], env: EnvFile, faults: list[str]) -> str:
    name, default = reference["name"], reference["default"]
    if reference[0] == "$${":
        return "${"
    if name is None:
        faults.append("expected ${NAME} or ${NAME:-default}. For a literal ${, write $${.")
    elif env.get(name) is None and name in env.unclear:
        faults.append(env.unclear[name])
    elif default is not None:
        return _value_of(name, env) or default
    elif env.get(name) is not None:
        return _value_of(name, env)
    else:
        faults.append(f"the environment variable {name} is not set. {_how_to_set(name)}")
    return ""


def _how_to_set(name: str) -> str:
    cure = f"Set it, or add the line {name}=... to .env beside mesh.toml"
    if name in _HOST_SECRETS:
        line = f'export {name}="$(agentmesh init --secret {name})"'
        return f"{cure}. `{line}` takes it from OpenClaw's files."
    # A default would put the secret into the file.
    return f"{cure}." if _SECRET_NAME.search(name) else f"{cure}, or write ${{{name}:-default}}."


def _value_of(name: str, env: EnvFile) -> str:
    # A line end comes from the file that the variable was read from.
    return (env.get(name) or "").rstrip("\r\n")


def strings_in(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string at any depth, with the key nearest to it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for inner_key, item in value.items():
            yield from strings_in(item, str(inner_key))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from strings_in(item, key)


def hide_variables(value: object, env: EnvFile) -> set[str]:
    """Registers the variables in a secret value, as written in the file, and returns their names."""
    names = names_in(value) - _ORDINARY
    for name in names:
        register_secret(_value_of(name, env))
    return names


def hide_value(value: object) -> None:
    """Registers a secret. A table such as ``env`` holds plain settings too, so there the key decides."""
    for key, text in strings_in(value):
        if not key or _SECRET_NAME.search(key):
            register_secret(str(text))


def hide_likely_secrets(table: Mapping[str, Any], env: EnvFile) -> set[str]:
    """For a connector whose class is not loaded, names must tell which values are secrets."""
    names: set[str] = set()
    for outer_key, value in table.items():
        for key, text in strings_in(value, outer_key):
            if any(map(_SECRET_NAME.search, (outer_key, key, *names_in(text)))):
                names |= hide_variables(text, env)
                hide_value(expand(text, env, []))
    return names


def names_in(value: object) -> set[str]:
    """The variables that a value, as written in the file, refers to."""
    references = (found for _, text in strings_in(value) for found in _REFERENCE.finditer(text))
    return {reference["name"] for reference in references if reference["name"]}
