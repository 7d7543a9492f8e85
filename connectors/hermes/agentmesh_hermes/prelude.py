"""``python prelude.py JOB SCRIPT ARGUMENTS`` runs the ``hermes`` script, with what it has no setting for.

It runs in Hermes's own Python, so it imports nothing of ours.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

#: Written to standard output while ``hermes chat`` works.
SIGN_OF_WORK = "\0"
#: Holds the seconds for which ``hermes acp`` waits for a mesh tool.
TOOL_TIMEOUT = "AGENTMESH_TOOL_TIMEOUT"

# Hermes also notes that it is still waiting, which is no work.
_WORK = ("receiving stream", "starting API call", "executing tool", "tool completed")


class _AfterImport:
    """Adjusts a module once Hermes imports it. Any sooner, it would miss the profile that Hermes picks."""

    def __init__(self, name: str, adjust: Callable[[Any], None]) -> None:
        self._name = name
        self._adjust = adjust
        self._is_finding = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_adjust(module: Any) -> None:
                load(module)
                self._adjust(module)

            spec.loader.exec_module = load_and_adjust
        return spec  # type: ignore[no-any-return]


def _lengthen_mesh_calls(mcp_tool: Any) -> None:
    """ACP has no field for a server's timeout, so Hermes would end each call at 300 s."""
    register = getattr(mcp_tool, "register_mcp_servers", None)
    patience = {"timeout": float(os.environ[TOOL_TIMEOUT])}

    def register_patiently(servers: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        assert register
        servers = {
            name: patience | keys if name.startswith("mesh_") else keys for name, keys in servers.items()
        }
        return register(servers, *arguments, **options)

    if register:
        mcp_tool.register_mcp_servers = register_patiently


def _show_work(run_agent: Any) -> None:
    """With -Q, Hermes prints next to nothing before its answer."""
    note = getattr(run_agent.AIAgent, "_touch_activity", None)
    shown_at = 0.0

    def note_and_show(agent: Any, activity: str, *arguments: Any, **options: Any) -> Any:
        nonlocal shown_at
        assert note
        if activity.startswith(_WORK) and time.monotonic() > shown_at + 0.25:
            shown_at = time.monotonic()
            os.write(1, SIGN_OF_WORK.encode())
        return note(agent, activity, *arguments, **options)

    if note:
        run_agent.AIAgent._touch_activity = note_and_show


def main() -> None:
    job, *sys.argv = sys.argv[1:]
    if job == "acp":
        sys.meta_path.insert(0, _AfterImport("tools.mcp_tool", _lengthen_mesh_calls))
    else:
        sys.meta_path.insert(0, _AfterImport("run_agent", _show_work))
        # Standard input has no limit, and `ps` doesn't show it.
        sys.argv.append("--query=" + sys.stdin.buffer.read().decode())
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
