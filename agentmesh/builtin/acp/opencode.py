"""Makes opencode ask before it edits a file or runs a command. It has no mode for that."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import anyio
import attrs

from agentmesh.builtin.acp.dialect import Launch
from agentmesh.connector import ConnectorError
from agentmesh.process import run

#: A mode that nobody uses. If a session offers it, our settings have reached the program.
MARKER = "agentmesh"

_SETTINGS = "OPENCODE_CONFIG_CONTENT"
_GUARDED = ("edit", "bash")

#: One action for every tool; or, by a pattern of tools, an action or one for each pattern of arguments.
_Permission = str | Mapping[str, str | Mapping[str, str]]


def is_opencode(command: Sequence[str]) -> bool:
    return "acp" in command and any("opencode" in Path(word).name for word in command[: command.index("acp")])


async def asking(launch: Launch, workspace: Path, timeout: float) -> Launch:
    """Our rules come last and would undo the owner's, so it is first asked for those."""
    command = [*launch.command[: launch.command.index("acp")], "debug", "config"]
    with anyio.move_on_after(timeout) as patience:
        done = await run(command, cwd=workspace, env=launch.env)
    if patience.cancelled_caught:
        raise ConnectorError("`opencode debug config` gave no answer within the `start_timeout`.")
    if done.returncode:
        raise ConnectorError(f"`opencode debug config` {done.ending}: {done.stderr.strip()[-400:]}")
    try:
        settings = with_questions(json.loads(launch.env.get(_SETTINGS) or "{}"), json.loads(done.stdout))
    except ValueError:
        raise ConnectorError(
            f"${_SETTINGS} and what `opencode debug config` prints must be plain JSON."
        ) from None
    return attrs.evolve(launch, env={**launch.env, _SETTINGS: json.dumps(settings)})


def with_questions(settings: Mapping[str, Any], owners: Mapping[str, Any]) -> dict[str, Any]:
    """``settings`` and our rules. ``owners`` is the whole configuration as it stands."""
    shared = owners.get("permission") or {}
    agents = {**settings.get("agent", {}), MARKER: {"mode": "primary"}}
    for name, agent in (owners.get("agent") or {}).items():
        if own := agent.get("permission"):
            agents[name] = {**agents.get(name, {}), "permission": _tightened(shared, own)}
    return {**settings, "permission": _tightened(shared), "agent": agents}


def _tightened(*layers: _Permission) -> dict[str, Any]:
    """The last layer, and after it rules by which whatever is allowed wholesale asks instead."""
    tightened = dict(_by_tool(layers[-1]))
    for tool in _GUARDED:
        rules = {"*": "ask"}
        for pattern, action in (rule for layer in layers for rule in _rules(layer, tool)):
            if pattern == "*":
                rules = {"*": "ask" if action == "allow" else action}
            else:
                rules.pop(pattern, None)
                rules[pattern] = action
        # The last match wins, and only a new key is merged in at the end.
        tightened[f"{tool}**"] = rules
    # A subagent's request for permission never reaches us, and its turn would hang.
    return tightened | {"task**": "deny"}


def _by_tool(permission: _Permission) -> Mapping[str, str | Mapping[str, str]]:
    return {"*": permission} if isinstance(permission, str) else permission


def _rules(permission: _Permission, tool: str) -> Iterator[tuple[str, str]]:
    for tools, rules in _by_tool(permission).items():
        if fnmatchcase(tool, tools):
            yield from ({"*": rules} if isinstance(rules, str) else rules).items()
