"""``approvals = "deny"`` with real coding agents whose owner has set them to ask for nothing."""

import json
import re
from pathlib import Path

import pytest

from tests.coding.scene import approving, last_result, repeat_result, staged
from tests.real.coding_agents import CLAUDE, OPENCODE, put
from tests.waiting import until

pytestmark = [pytest.mark.real, pytest.mark.anyio]


def commands_with_home(home):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"HOME={home}\0".encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


async def test_only_the_mesh_tools_work_in_a_new_and_in_a_loaded_session(program, model, tmp_path):
    put(tmp_path / "home" / ".claude" / "settings.json", {"permissions": {"defaultMode": "acceptEdits"}})
    allow_all = {"permission": "allow", "agent": {"build": {"permission": {"edit": "allow"}}}}
    put(tmp_path / "work" / "opencode.json", allow_all)
    loose = {"INITIAL_AGENT_MODE": "agent-full-access"}
    async with staged(program, model, tmp_path, keys={"idle_close": 0}, env=loose, approvals="deny") as scene:
        file = scene.new_file()
        for text, call in (("walrus", program.run(f"touch {file}")), ("again", program.write(file, "no"))):
            requests = scene.play(scene.mesh_tool("ask_agent", agent="helper", text=text), call, "Denied.")
            assert re.match(r"Denied|\(I stopped", await scene.talk.answer(text))
            assert f"helped with {text}" in last_result(requests[1])
            assert not file.exists()
        assert "walrus" in json.dumps(requests[0].messages)
        if program is CLAUDE:  # Only its adapter is left.
            await until(lambda: len(commands_with_home(tmp_path / "home")) == 1)


async def test_opencode_keeps_its_owners_rules_and_has_no_subagents(model, tmp_path):
    rules = {"mesh_*": "ask", "bash": {"rm *": "deny", "mkdir *": "allow"}}
    put(tmp_path / "work" / "opencode.json", {"permission": rules})
    async with staged(OPENCODE, model, tmp_path) as scene:
        kept, made, asked = scene.new_file(), scene.new_file(), []
        kept.touch()
        ask = scene.mesh_tool("ask_agent", agent="helper", text="this")
        requests = scene.play(OPENCODE.run(f"rm {kept}"), OPENCODE.run(f"mkdir {made}"), ask, repeat_result)
        assert "helped with this" in await scene.talk.answer("Go", on_approval=approving(True, asked))
        assert (kept.exists(), made.exists(), asked) == (True, True, [])
        assert "task" not in requests[0].tool_names
