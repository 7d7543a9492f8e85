import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from agentmesh import Attachment
from agentmesh.builtin.acp import Acp, Dialect
from agentmesh.builtin.acp.coding import DIALECTS
from tests.builtin.acp_rig import findings_of, talking_to
from tests.children import alive, pids_in
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


class Totalling(Acp):
    dialect = type("Totals", (Dialect,), {"usage_totals": True})()


def puppet(*quirks, connector=Acp, **keys):
    return connector(
        command=[sys.executable, "-S", str(Path(__file__).with_name("acp_puppet.py")), *quirks], **keys
    )


async def seen_by(talk, peer="ann", **options):
    text = await talk.answer("do-describe", peer, **options)
    return json.loads(bytes.fromhex(text))


@pytest.fixture(autouse=True)
async def pids(tmp_path, monkeypatch):
    """The file that lists the puppets and their children. None may outlive its test."""
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "pids"
    yield file
    if file.exists():
        await until(lambda: not any(map(alive, file.read_text().split())))


async def test_the_program_starts_before_the_first_turn_and_serves_every_session(pids, tmp_path):
    workspace = tmp_path / "work"
    async with talking_to(puppet("banner", env={"MODEL": "tiny"}), workspace=workspace) as talk:
        [pid] = await pids_in(pids, timeout=0)
        ann, bob = await seen_by(talk), await seen_by(talk, "bob")
    assert ann["pid"] == bob["pid"] == pid
    assert (ann["cwd"], ann["session"]["cwd"]) == (str(tmp_path), str(workspace))
    assert ann["model"] == "tiny"


async def test_the_reply_is_the_last_words_without_narration():
    async with talking_to(puppet()) as talk:
        assert await talk.answer("do-narrate") == "It is 42."
        assert await talk.answer("do-tidy") == "It is 42."


async def test_a_refusal_or_a_malformed_answer_fails_the_turn():
    async with talking_to(puppet()) as talk:
        assert "refusal" in await talk.failure("do-refuse")
        assert "not valid ACP" in await talk.failure("do-mumble")


async def test_an_agent_that_takes_no_images_is_told_of_them():
    async with talking_to(puppet()) as talk:
        seen = await seen_by(talk, attachments=[Attachment("cat.png", b"meow")])
    [block] = seen["prompt"]
    assert "'cat.png' was left out" in block["text"]


async def test_a_permission_is_for_once_and_never_for_always():
    questions, verdicts = [], [True, False]

    async def on_approval(approval):
        questions.append(approval.question)
        return verdicts.pop(0)

    async with talking_to(puppet()) as talk:
        assert await talk.answer("do-ask", on_approval=on_approval) == "id-allow_once"
        assert await talk.answer("do-ask", on_approval=on_approval) == "id-reject_once"
        assert await talk.answer("do-insist", on_approval=on_approval) == "cancelled"
    assert questions == ["Clean up\nrm -r build"] * 2


async def test_nobody_is_asked_to_approve_a_part_of_a_command():
    questions = []

    async def on_approval(approval):
        questions.append(approval.question.split())
        return True

    async with talking_to(puppet()) as talk:
        assert await talk.answer("do-pad 5000", on_approval=on_approval) == "id-allow_once"
        assert await talk.answer("do-pad 50000", on_approval=on_approval) == "id-reject_once"
    assert questions == [["Clean", "up", "ls", ";", "rm", "-r", "build"]]


async def test_an_approval_shows_the_edit_and_always_covers_only_edits():
    asked = []

    async def on_approval(approval):
        asked.append((approval.question, approval.always))
        return "always"

    async with talking_to(puppet()) as talk:
        for prompt in ("do-edit notes", "do-edit src/more", "do-pad 1", "do-pad 1", "do-pad 2"):
            await talk.answer(prompt, on_approval=on_approval)
    edit, *commands = asked
    assert edit == ("Edit\nnotes\n@@ -1,2 +1,2 @@\n a\n-b\n+c", "edit files in its workspace")
    assert [question for question, _ in commands] == [
        "Clean up\nls ; rm -r build",
        "Clean up\nls  ; rm -r build",
    ]


async def test_always_covers_no_edit_of_a_hidden_file_or_outside_the_workspace(tmp_path):
    asked = []

    async def on_approval(approval):
        asked.append(approval.question.splitlines()[1])
        return "always"

    (workspace := tmp_path / "work").mkdir()
    (workspace / "link").symlink_to(tmp_path)
    paths = ["notes", "../notes", "/notes", "link/notes", ".claude/settings.json"]
    async with talking_to(puppet(), workspace=workspace) as talk:
        for path in paths:
            await talk.answer(f"do-edit {path}", on_approval=on_approval)
    assert asked == paths


async def methods_after(talk, *peers):
    for peer in peers:
        await talk.answer("do-hello", peer)
    return Path("methods").read_text().split()


async def test_idle_sessions_are_closed_when_too_many_and_loaded_when_needed():
    async with talking_to(puppet("closes", max_idle=2)) as talk:
        assert "session/close" not in await methods_after(talk, "ann", "bob", "ann")
        await methods_after(talk, "cy")
        await until(lambda: "session/close" in Path("methods").read_text())
        assert "session/load" not in await methods_after(talk, "ann")
        assert "session/load" in await methods_after(talk, "bob")


async def test_a_turn_that_meets_the_closing_of_its_session_loads_it_afterwards():
    async with talking_to(puppet("closes", idle_close=0)) as talk:
        methods = await methods_after(talk, *["ann"] * 5)
    turn = ["session/prompt", "session/close", "session/load"]
    assert methods[:15] == ["initialize", "session/new", *turn * 4, "session/prompt"]


async def test_the_mode_is_set_once_and_an_unknown_one_is_named(tmp_path):
    async with talking_to(puppet(acp_mode="careful")) as talk:
        assert (await methods_after(talk, "ann", "ann")).count("session/set_mode") == 1
    async with talking_to(puppet(acp_mode="carefull")) as talk:
        assert "has no `acp_mode` 'carefull'. Its modes: bold, careful." in await talk.failure("do-hello")
    _, finding = await findings_of(puppet(acp_mode="carefull"), tmp_path)
    assert (finding.level, "has no `acp_mode`" in finding.message) == ("error", True)


@pytest.mark.parametrize("name", DIALECTS)
async def test_under_deny_no_turn_runs_on_a_coding_agent_that_cannot_be_made_to_ask(name, tmp_path):
    async with talking_to(puppet(f"name={name}"), approvals="deny") as talk:
        assert "`approvals` may not hold" in await talk.failure("do-hello")
    assert "session/prompt" not in Path("methods").read_text()
    findings = await findings_of(puppet(f"name={name}", tools=False), tmp_path)
    assert [finding.level for finding in findings] == ["ok", "warning"]


async def test_doctor_does_not_vouch_for_deny_with_an_unknown_program(tmp_path):
    _, finding = await findings_of(puppet(), tmp_path, approvals="deny")
    assert "may act without asking" in finding.message


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        (["claude"], '/claude-agent-acp`, and set command = ["claude-agent-acp"]'),
        (["/opt/codex", "exec"], 'set command = ["codex-acp"]'),
        (["gemini"], 'Set command = ["gemini", "--acp"]'),
        (["opencode"], 'Set command = ["opencode", "acp"]'),
        (["codex-acp"], "was not found. Run `npm install -g @agentclientprotocol/codex-acp`"),
    ],
)
async def test_doctor_gives_a_coding_agents_right_command(command, cure, tmp_path):
    [finding] = await findings_of(Acp(command=command, env={"PATH": str(tmp_path)}), tmp_path)
    assert (finding.level, cure in f"{finding.message} {finding.cure}") == ("error", True)


async def test_a_denial_that_ends_the_turn_is_told():
    async with talking_to(puppet(), approvals="deny") as talk:
        assert await talk.answer("do-edit notes") == "(I stopped, since this was not approved: Edit)"


async def spent_on(talk, figures, peer="ann"):
    usage = (await talk.ask(f"do-spend {figures}", peer)).usage
    return usage.input_tokens, usage.output_tokens, usage.cost


async def test_a_turn_costs_what_its_sessions_total_has_grown_by():
    async with talking_to(puppet()) as talk:
        assert await spent_on(talk, "100 0.1") == (100, 10, 0.1)
        assert await spent_on(talk, "50 0.7", "bob") == (50, 5, 0.7)
        assert await spent_on(talk, "200 0.3") == (200, 20, 0.2)
        assert await spent_on(talk, "200 0.05") == (200, 20, 0.05)
        assert await spent_on(talk, "10 0", "cy") == (10, 1, None)
        assert await spent_on(talk, "-10 -1", "cy") == (None, None, None)


async def test_running_totals_of_tokens_begin_again_with_a_new_process(pids):
    async with talking_to(puppet(connector=Totalling)) as talk:
        assert await spent_on(talk, "100 0.1") == (100, 10, 0.1)
        assert await spent_on(talk, "300 0.3") == (200, 20, 0.2)
        os.kill(*await pids_in(pids), signal.SIGKILL)
        # Whether the cost went on from 0.3 can't be known.
        assert await spent_on(talk, "500 0.5") == (500, 50, None)
        assert await spent_on(talk, "600 0.6") == (100, 10, 0.1)


async def test_a_program_that_declares_steering_takes_a_correction_in(tmp_path):
    async with talking_to(puppet("steerable")) as talk:
        chain = await talk.send("do-listen")
        await until((tmp_path / "listening").exists)
        await talk.mesh.steer(chain, "in French")
        result = await talk.result(chain)
    assert result.text.startswith("Listening. Heard: ")
    assert "in French" in result.text


async def test_a_cancelled_prompt_counts(tmp_path):
    async with talking_to(puppet(), timeout=3) as talk:
        result = await talk.ask("do-listen")
    assert (result.reason, result.usage.input_tokens) == ("turn_timeout", 70)


async def test_each_session_gets_the_mesh_tools_under_a_name_and_token_of_its_own():
    async with talking_to(puppet("http", max_sessions=2)) as talk:
        servers = [(await seen_by(talk, peer))["session"]["mcpServers"] for peer in ("ann", "bob", "ann")]
    [ann], [bob], [loaded] = servers
    assert (ann["type"], ann["headers"][0]["name"]) == ("http", "Authorization")
    assert ann["name"] != bob["name"]
    assert ann["headers"] != bob["headers"]
    assert loaded == ann


async def test_an_agent_without_http_gets_the_mesh_tools_on_stdio():
    async def helper(turn):
        return f"helped in {turn.chain}"

    async with talking_to(puppet(), others={"helper": helper}) as talk:
        result = await talk.ask("do-delegate")
    assert result.text == f"helped in {result.chain}"


async def test_the_mesh_tools_can_be_switched_off():
    async with talking_to(puppet(tools=False)) as talk:
        assert (await seen_by(talk))["session"]["mcpServers"] == []


async def test_a_process_is_replaced_after_max_sessions_and_its_sessions_are_loaded():
    async with talking_to(puppet(max_sessions=2)) as talk:
        first = await seen_by(talk)
        assert (await seen_by(talk, "bob"))["pid"] == first["pid"]
        await until(lambda: not alive(first["pid"]))
        second = await seen_by(talk)
    assert second["pid"] != first["pid"]
    assert second["session"]["sessionId"] == f"{first['pid']}-0"


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
async def test_a_process_is_replaced_past_max_memory():
    async with talking_to(puppet(max_memory="1MB")) as talk:
        assert (await seen_by(talk))["pid"] != (await seen_by(talk))["pid"]


async def test_an_agent_that_cannot_load_is_kept_and_a_loss_of_history_is_told_once():
    async with talking_to(puppet("forgetful", max_sessions=1)) as talk:
        pid = (await seen_by(talk))["pid"]
        assert await talk.answer("do-hello") == "hello"
        os.kill(pid, signal.SIGKILL)
        note, reply = (await talk.answer("do-hello")).split("\n\n")
        assert "could not be restored" in note
        assert reply == await talk.answer("do-hello") == "hello"


@pytest.mark.parametrize(
    ("prompt", "reason", "cause"),
    [
        ("do-crash", "agent_error", "exited with status 1. Its last words: out of cheese"),
        ("do-babble", "agent_error", "It printed 'blah', which is not ACP"),
        ("do-drone", "agent_error", "wrote a line of more than"),
        ("do-pester", "agent_error", "stopped reading its input"),
        ("do-flood", "too_large", "wrote more than"),
    ],
)
async def test_a_fault_is_named_and_the_next_turn_gets_a_new_process(pids, prompt, reason, cause):
    connector = puppet(cancel_timeout=0.2)
    async with talking_to(connector) as talk:
        assert cause in await talk.failure(prompt, reason=reason)
        faulty = await pids_in(pids)
        await until(lambda: not any(map(alive, faulty)))
        assert await talk.answer("do-hello") == "hello"


async def test_a_notice_shows_no_secret_from_env():
    async with talking_to(puppet(env={"MODEL_KEY": "sk-very-secret"})) as talk:
        assert "with the key ***" in await talk.failure("do-crash")


async def test_a_crash_does_not_show_one_person_what_was_printed_while_serving_another():
    async with talking_to(puppet()) as talk:
        await talk.answer("do-hello", "bob")
        notice = await talk.failure("do-crash")
    assert "exited with status 1" in notice
    assert "cheese" not in notice


async def test_a_process_that_ignores_a_cancel_is_ended_with_its_children(pids):
    async with talking_to(puppet(cancel_timeout=0.2)) as talk:
        chain = await talk.send("do-freeze")
        await until(lambda: len(pids.read_text().split()) == 2)
        frozen = await pids_in(pids)
        await talk.mesh.stop(chain)
        assert (await talk.result(chain)).status == "stopped"
        await until(lambda: not any(map(alive, frozen)))
        assert await talk.answer("do-hello") == "hello"


async def test_a_process_that_never_opens_a_session_is_replaced_even_if_turns_time_out_first(pids):
    async with talking_to(puppet("stuck", start_timeout=3), timeout=0.5) as talk:
        [pid] = await pids_in(pids)

        async def found_out():
            return (await talk.ask("do-hello")).reason == "agent_error"

        await until(found_out)
        await until(lambda: not alive(pid))


BAD_STARTS = [
    (Acp(command="no-such-agent"), "'no-such-agent' was not found"),
    (puppet("banner", "quit"), "which is not ACP: check the arguments in `command`. Its last words: unknown"),
    (puppet("mute", start_timeout=0.3), "gave no ACP answer within its `start_timeout` of 0.3s"),
    (puppet("future"), "speaks version 99"),
    (puppet("locked"), "Authentication required. Run it by hand and log in"),
]


@pytest.mark.parametrize(
    ("connector", "cause"), BAD_STARTS, ids=["missing", "quit", "mute", "future", "locked"]
)
async def test_a_program_that_cannot_serve_fails_turns_and_doctor_with_the_cause(connector, cause, tmp_path):
    async with talking_to(connector) as talk:
        assert cause in await talk.failure("do-hello")
    [finding] = await findings_of(connector, tmp_path)
    assert (finding.level, cause in finding.message, bool(finding.cure)) == ("error", True, True)


async def test_doctor_warns_of_forgetting_and_of_too_few_places(tmp_path):
    assert [finding.level for finding in await findings_of(puppet(), tmp_path)] == ["ok"]
    _, forgets, crowded = await findings_of(puppet("forgetful", max_processes=1), tmp_path, concurrency=65)
    assert "can't load sessions" in forgets.message
    assert "beyond 64" in crowded.message


@pytest.mark.parametrize(
    "keys",
    [{"command": []}, {"env": {"A": 1}}, {"env": {"A=B": "c"}}, {"max_processes": 0}, {"start_timeout": 0}],
)
async def test_wrong_keys_are_refused(keys):
    with pytest.raises(ValueError, match="expected"):
        Acp(**{"command": "agent", **keys})


async def test_the_sdk_is_not_imported_until_a_program_starts():
    code = "import sys, agentmesh.builtin.acp, agentmesh_hermes.acp; sys.exit('acp' in sys.modules)"
    await anyio.run_process([sys.executable, "-c", code], stderr=subprocess.STDOUT)
