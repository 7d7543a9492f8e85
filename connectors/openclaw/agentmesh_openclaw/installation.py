"""The OpenClaw on this machine: where its files are, and what they say."""

from __future__ import annotations

import os
import re
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import attrs

from agentmesh import values
from agentmesh.connector import UsageError

_DEEPEST_INCLUDE = 10
_VARIABLE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}|^\$([A-Z_][A-Z0-9_]*)$")


def places(named: Path | None) -> tuple[Path, Path]:
    """openclaw.json and the state folder, as OpenClaw finds them."""

    def variable(name: str) -> Path | None:
        value = os.environ.get(f"OPENCLAW_{name}", "").strip()
        return values.user_path(value).absolute() if value else None

    profile = os.environ.get("OPENCLAW_PROFILE", "").strip()
    folder = ".openclaw" if profile.lower() in ("", "default") else f".openclaw-{profile}"
    state = variable("STATE_DIR") or (variable("HOME") or Path.home()) / folder
    config = variable("CONFIG_PATH") or state / "openclaw.json"
    return (config, state) if named in (None, config) else (named, named.parent)


@attrs.define(slots=False)
class Installation:
    """OpenClaw's settings on disk, read as it reads them: JSON5, ``$include`` and variables."""

    config: Path
    state: Path

    def get(self, *keys: str) -> Any:
        value = self._settings
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def table(self, *keys: str) -> dict[str, Any]:
        return value if isinstance(value := self.get(*keys), dict) else {}

    def text(self, *keys: str) -> str | None:
        """None if it is absent, or kept where only OpenClaw can get it, such as in a vault."""
        return self._filled(self.get(*keys))

    def path(self, *keys: str) -> Path | None:
        text = self.text(*keys)
        return self.config.parent / values.user_path(text) if text else None

    @property
    def agents(self) -> dict[str, dict[str, Any]]:
        """Their settings by id. Older releases keep them in a list."""
        older = self.get("agents", "list")
        listed = (
            {str(a.get("id")): a for a in older if isinstance(a, dict)} if isinstance(older, list) else {}
        )
        entries = {name: self.table("agents", "entries", name) for name in self.table("agents", "entries")}
        return entries or listed or {"main": {}}

    @property
    def default_agent(self) -> str | None:
        """None if there are several, and none is marked."""
        marked = [name for name, settings in self.agents.items() if settings.get("default")]
        # Of a list, the first is the default.
        is_settled = marked or len(self.table("agents", "entries")) <= 1
        return next(iter(marked or self.agents)) if is_settled else None

    def workspace(self, agent: str) -> Path | None:
        """The folder that this agent works in. None if only OpenClaw can tell."""
        own, shared = self.agents[agent].get("workspace"), self.get("agents", "defaults", "workspace")
        is_default = agent == self.default_agent
        if not (own or shared):
            usual = self.variable("OPENCLAW_WORKSPACE_DIR") or self.state / "workspace"
            return (
                values.user_path(usual).absolute()
                if is_default
                else self.state / f"workspace-{agent.lower()}"
            )
        folder = values.user_path(self._filled(own or shared) or "")
        # A relative one depends on the folder in which the gateway was started.
        if not folder.is_absolute():
            return None
        return folder if own or is_default else folder / agent.lower()

    def variable(self, name: str) -> str | None:
        return os.environ.get(name) or self.own_variable(name)

    def own_variable(self, name: str) -> str | None:
        """One that its files set, whatever the environment of this process holds."""
        value = self._dotenv.get(name) or self.get("env", "vars", name) or self.get("env", name)
        return value if isinstance(value, str) else None

    def _filled(self, value: object) -> str | None:
        if isinstance(value, dict) and value.get("source") == "env":
            return self.variable(str(value.get("id")))
        if not isinstance(value, str | int):
            return None
        if not all(self.variable(found[1] or found[2]) for found in _VARIABLE.finditer(str(value))):
            return None
        return _VARIABLE.sub(lambda found: self.variable(found[1] or found[2]) or "", str(value)) or None

    @cached_property
    def _settings(self) -> Any:
        return _read(self.config, depth=0)

    @cached_property
    def _dotenv(self) -> dict[str, str | None]:
        from dotenv import dotenv_values

        try:
            return dotenv_values(self.state / ".env", interpolate=False)
        except (OSError, ValueError):
            raise UsageError(f"{self.state / '.env'} can't be read as text.") from None


def _read(path: Path, depth: int) -> Any:
    import json5

    if depth > _DEEPEST_INCLUDE:
        raise UsageError(f"The includes of {path} go round in a circle, or too deep.")
    try:
        parsed = json5.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        # The parser's message may quote a secret.
        raise UsageError(f"{path} is not valid JSON5. `openclaw config validate` tells why.") from None
    return _with_includes(parsed, path.parent, depth)


def _with_includes(value: Any, folder: Path, depth: int) -> Any:
    if not isinstance(value, dict):
        return value
    own = {key: _with_includes(item, folder, depth) for key, item in value.items()}
    names = own.pop("$include", [])
    layers = [
        _read(folder / str(name), depth + 1) for name in (names if isinstance(names, list) else [names])
    ]
    return reduce(_merged, [*layers, own] if own or not layers else layers)


def _merged(base: Any, extra: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
