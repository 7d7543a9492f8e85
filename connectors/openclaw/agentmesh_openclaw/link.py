"""What ``agentmesh link`` adds to openclaw.json, and the files that go with it."""

from __future__ import annotations

import copy
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import attrs

from agentmesh.connector import UsageError
from agentmesh.link import CannotLink, Offer, Plan
from agentmesh_openclaw.installation import Installation, places

#: The id of the plugin, its channel, the MCP server and the skill.
_ID = "agentmesh"
_TOOLS = f"{_ID}__*"
_LIMITED_PROFILES = ("minimal", "coding", "messaging")
_BOM = "\ufeff"

Table = dict[str, Any]


def plan(offer: Offer, agent: str | None) -> Plan:
    config, state = places(offer.host_config)
    link = _Link(offer, agent, plugin=state / f"{_ID}-plugin")
    files = {state / "skills" / _ID / "SKILL.md": offer.skill}
    notes = [f'An agent whose tools have an `allow` list or a `profile` of their own needs "{_TOOLS}" there.']
    if offer.websocket_url:
        sources = resources.files("agentmesh_openclaw").joinpath("plugin").iterdir()
        for source in sorted(sources, key=lambda source: source.name):
            files[link.plugin / source.name] = source.read_text(encoding="utf-8")
    if offer.acp_commands:
        notes.append("If it lacks acpx, the gateway will fetch @openclaw/acpx from npm when it starts.")
    notes.append("Restart the gateway for this to take effect: openclaw gateway restart")
    return Plan(
        snippet=link.snippet(config),
        edits={config: partial(link.merge, config)},
        files=files,
        notes=tuple(notes),
    )


@attrs.define
class _Editor:
    """An editor of a configuration, which notes what it sets. A path is keys joined by dots."""

    config: Table
    #: Lists are here in full, since merging replaces them.
    settings: Table = attrs.Factory(dict)

    def get(self, path: str) -> Any:
        table, key = self._place(self.config, path, create=False)
        return table.get(key)

    def put(self, path: str, value: object) -> None:
        for root in (self.config, self.settings):
            table, key = self._place(root, path, create=True)
            table[key] = copy.deepcopy(value)

    def remove(self, path: str) -> None:
        table, key = self._place(self.config, path, create=False)
        table.pop(key, None)

    def items(self, path: str) -> list[Any]:
        found = self.get(path)
        if not isinstance(found, list | None):
            raise CannotLink(f"`{path}` is not a list.")
        return found or []

    def include(self, path: str, *wanted: str) -> None:
        items = self.items(path)
        self.put(path, items + [item for item in wanted if item not in items])

    def table(self, path: str) -> Table:
        return self._place(self.config, f"{path}.", create=False)[0]

    def _place(self, table: Table, path: str, *, create: bool) -> tuple[Table, str]:
        *parents, key = path.split(".")
        for depth, parent in enumerate(parents, 1):
            table = table.setdefault(parent, {}) if create else table.get(parent, {})
            if not isinstance(table, dict):
                raise CannotLink(f"`{'.'.join(parents[:depth])}` is not an object.")
        return table, key


@attrs.frozen
class _Link:
    """The edit of OpenClaw's settings that ``agentmesh link`` offers."""

    offer: Offer
    agent: str | None
    plugin: Path

    def snippet(self, path: Path) -> str:
        settings = self._applied({}).settings
        # It has to fit the lists that are there, if they can be read.
        with suppress(UsageError):
            if path.is_file():
                settings = self._applied(_as_openclaw_reads(path)).settings
        return json.dumps(settings, indent=2)

    def merge(self, path: Path, text: str) -> str:
        if not text.strip():
            raise CannotLink("It is missing or empty. Set OpenClaw up, or name its file with --host-config.")
        try:
            before = _parse(text)
        except CannotLink:
            if self._is_merged(path):
                return text
            raise
        config = self._applied(_parse(text)).config
        return text if config == before else _format(config, like=text)

    def _is_merged(self, path: Path) -> bool:
        """Whether the owner has put it all by hand into a file that we can't write."""
        with suppress(UsageError):
            return self._applied(_as_openclaw_reads(path)).config == _as_openclaw_reads(path)
        return False

    def _applied(self, config: Table) -> _Editor:
        editor = _Editor(config)
        editor.put("env.vars.AGENTMESH_URL", self.offer.http_url)
        editor.put("env.vars.AGENTMESH_TOKEN", self.offer.token)
        if self.offer.websocket_url:
            self._add_plugin(editor)
        else:
            self._add_mcp_server(editor)
        # OpenClaw refuses `allow` and `alsoAllow` together.
        if editor.get("tools.profile") in _LIMITED_PROFILES and not editor.items("tools.allow"):
            editor.include("tools.alsoAllow", _TOOLS)
        if self.offer.acp_commands:
            _add_acpx(editor, self.offer.acp_commands)
        return editor

    def _add_plugin(self, editor: _Editor) -> None:
        offer = self.offer
        editor.remove(f"mcp.servers.{_ID}")
        _enable(editor, _ID)
        editor.include("plugins.load.paths", str(self.plugin))
        channel = {"url": offer.websocket_url, "token": offer.token, "timeoutSeconds": offer.timeout}
        editor.put(f"channels.{_ID}", channel | ({"agent": self.agent} if self.agent else {}))

    def _add_mcp_server(self, editor: _Editor) -> None:
        editor.remove(f"channels.{_ID}")
        if editor.table(f"plugins.entries.{_ID}"):
            editor.put(f"plugins.entries.{_ID}.enabled", False)
        server = {
            "url": f"{self.offer.http_url}/mcp",
            "transport": "streamable-http",
            "headers": {"Authorization": f"Bearer {self.offer.token}"},
            "requestTimeoutMs": self.offer.timeout * 1000,
        }
        editor.put(f"mcp.servers.{_ID}", server)


def _enable(editor: _Editor, plugin: str) -> None:
    """Switches this plugin on, and no other."""
    allowed, were_off = editor.items("plugins.allow"), editor.get("plugins.enabled") is False
    if plugin in editor.items("plugins.deny"):
        raise CannotLink(f'`plugins.deny` holds "{plugin}". Take it out.')
    if were_off:
        # A channel with settings starts its plugin, and so does the memory slot, whatever the list says.
        if others := [name for name in (*allowed, *editor.table("channels")) if name not in (plugin, _ID)]:
            raise CannotLink(f"`plugins.enabled` is false, and true would also start {others[0]!r}. Set it.")
        editor.put("plugins.enabled", True)
        editor.put("plugins.slots.memory", editor.get("plugins.slots.memory") or "none")
    # With no list all are allowed, and starting one would shut the others out.
    if allowed or were_off:
        editor.include("plugins.allow", plugin)
    editor.put(f"plugins.entries.{plugin}.enabled", True)


def _add_acpx(editor: _Editor, commands: Mapping[str, tuple[str, ...]]) -> None:
    if editor.get("acp.backend") not in (None, "acpx"):
        raise CannotLink("`acp.backend` names another backend than acpx. Leave --acpx out.")
    _enable(editor, "acpx")
    editor.put("acp.enabled", True)
    editor.put("acp.backend", "acpx")
    if editor.items("acp.allowedAgents"):
        editor.include("acp.allowedAgents", *commands)
    agents = "plugins.entries.acpx.config.agents"
    for name, (program, *arguments) in commands.items():
        if editor.table(f"{agents}.{name}") and "--agent" not in editor.items(f"{agents}.{name}.args"):
            raise CannotLink(f"`{agents}` has another {name!r}. Rename it.")
        editor.put(f"{agents}.{name}", {"command": program, "args": arguments})
    # Left to itself, acpx tests its health on an agent that may not be installed.
    probe = "plugins.entries.acpx.config.probeAgent"
    editor.put(probe, editor.get(probe) or next(iter(commands)))


def _as_openclaw_reads(path: Path) -> Table:
    """With JSON5 and ``$include``."""
    return Installation(path, path.parent).table()


def _parse(text: str) -> Table:
    try:
        config = json.loads(
            text.removeprefix(_BOM), object_pairs_hook=_table, parse_float=_finite, parse_constant=_finite
        )
    except json.JSONDecodeError as error:
        raise CannotLink(
            f"Line {error.lineno} is not plain JSON, and comments or other JSON5 would be lost."
        ) from None
    except CannotLink:
        raise
    except (ValueError, RecursionError):
        raise CannotLink("It is nested too deeply, or holds too long a number.") from None
    if not isinstance(config, dict):
        raise CannotLink("It holds no JSON object.")
    return config


def _table(pairs: list[tuple[str, Any]]) -> Table:
    table: Table = {}
    for key, value in pairs:
        if key == "$include":
            raise CannotLink("It has an `$include`, so the settings may be in another file.")
        if key in table:
            raise CannotLink(f"It has the key {key!r} twice in one object.")
        table[key] = value
    return table


def _finite(number: str) -> float:
    if not math.isfinite(float(number)):
        raise CannotLink(f"{number} is not plain JSON.")
    return float(number)


def _format(config: Table, *, like: str) -> str:
    indent = re.search(r'^([ \t]+)"', like, re.MULTILINE)
    text = json.dumps(config, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    # Half of a surrogate pair can only be written as an escape.
    text = text.encode(errors="backslashreplace").decode()
    return (_BOM if like.startswith(_BOM) else "") + text.replace("\n", "\r\n" if "\r\n" in like else "\n")
