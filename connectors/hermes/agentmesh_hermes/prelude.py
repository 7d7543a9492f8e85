"""``python prelude.py JOB SCRIPT ARGUMENTS`` runs the ``hermes`` script, with what it has no setting for.

It runs in Hermes's own Python, so it imports nothing of ours.
"""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import runpy
import sys
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

#: Written to standard output while ``hermes chat`` works.
SIGN_OF_WORK = "\0"
#: Holds the seconds for which ``hermes acp`` waits for a mesh tool or an approval.
TOOL_TIMEOUT = "AGENTMESH_TOOL_TIMEOUT"
#: Names the file to which ``hermes chat`` writes its session's id, once it begins to work.
SESSION_FILE = "AGENTMESH_SESSION_FILE"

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


def _lengthen_approvals(maker: str, module: Any) -> None:
    """Over ACP, Hermes would take 60 s of silence for a no. The mesh ends the wait instead."""
    make = getattr(module, maker, None)
    if make and "timeout" in inspect.signature(make).parameters:
        setattr(module, maker, partial(make, timeout=float(os.environ[TOOL_TIMEOUT])))


def _keep_denials(approvals: Any) -> None:
    """After 0.19, `approvals.single_query_mode` can approve what the mesh denies. --yolo comes before it."""
    if hasattr(approvals, "_get_single_query_approval_mode"):
        approvals._get_single_query_approval_mode = lambda: "deny"


def _clarify_by_mesh(url: str, token: str, clarify_tool: Any) -> None:
    """Hermes's own question would wait for a keyboard. It becomes a call of the mesh's ``ask_user``."""

    def ask(question: object, choices: object) -> dict[str, object]:
        tool = {"name": "ask_user", "arguments": {"question": question, "options": choices or []}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(f"{url}/mcp", json.dumps(call).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as events:
            answer = json.loads(next(line for line in events if line.startswith(b"data: {"))[5:])
        return {"question": question, "user_response": answer["result"]["content"][0]["text"]}

    def clarify(question: object = "", choices: object = None, questions: Any = None, **_: object) -> str:
        # Versions after 0.19 may ask several at once.
        asked = questions or [{"question": question, "choices": choices}]
        try:
            answers = [ask(one.get("question"), one.get("choices")) for one in asked]
        except Exception as error:
            return json.dumps({"error": f"The person could not be asked ({type(error).__name__})."})
        return json.dumps({"responses": answers} if questions else answers[0], ensure_ascii=False)

    clarify_tool.clarify_tool = clarify


def _show_work(session_file: str | None, run_agent: Any) -> None:
    """With -Q, Hermes prints next to nothing before its answer."""
    note = getattr(run_agent.AIAgent, "_touch_activity", None)
    shown_at = 0.0

    def note_and_show(agent: Any, activity: str, *arguments: Any, **options: Any) -> Any:
        nonlocal shown_at
        assert note
        if activity.startswith(_WORK) and time.monotonic() > shown_at + 0.25:
            # The first agent to work is the turn's own, and any other is a subagent.
            if session_file and not shown_at:
                Path(session_file).write_text(str(agent.session_id))
            shown_at = time.monotonic()
            os.write(1, SIGN_OF_WORK.encode())
        return note(agent, activity, *arguments, **options)

    if note:
        run_agent.AIAgent._touch_activity = note_and_show


def main() -> None:
    job, *sys.argv = sys.argv[1:]
    adjustments: dict[str, Callable[[Any], None]]
    if job == "acp":
        adjustments = {
            "tools.mcp_tool": _lengthen_mesh_calls,
            "acp_adapter.permissions": partial(_lengthen_approvals, "make_approval_callback"),
            "acp_adapter.edit_approval": partial(_lengthen_approvals, "make_acp_edit_approval_requester"),
        }
    else:
        # Read now, since Hermes's .env may replace them.
        url, token = os.environ.get("AGENTMESH_URL", ""), os.environ.get("AGENTMESH_TOKEN", "")
        adjustments = {
            "run_agent": partial(_show_work, os.environ.pop(SESSION_FILE, None)),
            "tools.clarify_tool": partial(_clarify_by_mesh, url, token),
            "tools.approval": _keep_denials,
            "tools.approval_context": _keep_denials,
        }
        # Standard input has no limit, and `ps` doesn't show it.
        sys.argv.append("--query=" + sys.stdin.buffer.read().decode())
    sys.meta_path[:0] = [_AfterImport(name, adjust) for name, adjust in adjustments.items()]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
