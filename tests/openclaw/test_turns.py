"""Turns on the real gateway, beyond those of the contract."""

import anyio
import pytest

from agentmesh.connector import Kind
from agentmesh.testing.steering import instruction
from tests.openclaw.harness import (
    PATIENCE,
    REAL,
    Context,
    Session,
    answer,
    claw,
    in_background,
    mesh_with,
    problems,
)
from tests.real import work
from tests.real.model import Call, Hang, Say
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]


async def test_ids_that_differ_only_in_case_and_other_meshes_have_other_sessions(gateway, model):
    async with mesh_with(claw(gateway)) as mesh, mesh_with(claw(gateway)) as other:
        await answer(mesh, instruction("say", "apple"), peer="ann")
        assert await answer(mesh, instruction("recall"), peer="Ann") == "recalled nothing"
        assert await answer(other, instruction("recall"), peer="ann") == "recalled nothing"
        assert await answer(mesh, instruction("recall"), peer="ann", group="7") == "recalled nothing"
        assert await answer(mesh, instruction("recall"), peer="ann") == "recalled apple"


async def test_a_session_outlives_the_mesh_process(gateway, model, tmp_path):
    async with mesh_with(claw(gateway), state_dir=tmp_path) as mesh:
        await answer(mesh, instruction("say", "apple"))
    async with mesh_with(claw(gateway), state_dir=tmp_path) as mesh:
        assert await answer(mesh, instruction("recall")) == "recalled apple"


async def test_nothing_of_another_client_enters_the_mesh(gateway, model, tmp_path):
    ours = Hang(then="for the mesh")
    model.script = lambda request: Say("private words", 2) if "private" in request.last_user else ours
    stranger, theirs, shown = claw(gateway), Session(), []

    async def show(progress):
        shown.append(progress.text)

    async with mesh_with(claw(gateway)) as mesh, stranger.running(Context(tmp_path)):

        async def interrupt():
            await until(lambda: model.requests, PATIENCE)
            assert await stranger.take_turn(theirs.turn("private question")) == "private words"
            ours.release_event.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(interrupt)
            result = await mesh.ask("claw", "hi", on_progress=show, timeout=PATIENCE)
    assert (result.text, result.turns) == ("for the mesh", 1)
    assert ("text", "private words") in theirs.shown
    assert "private" not in str([shown, result.transcript])


async def test_a_task_may_go_unanswered_without_a_second_prompt(gateway, model, tmp_path):
    connector = claw(gateway)
    async with connector.running(Context(tmp_path)):
        for kind in (Kind.TASK, Kind.RESULT):
            assert await connector.take_turn(Session().turn(instruction("silent"), kind=kind)) == ""
    assert len(model.requests) == 2


async def test_an_empty_completion_is_a_failure_and_not_silence(gateway, model):
    model.script = lambda request: ""
    async with mesh_with(claw(gateway)) as mesh:
        result = await mesh.ask("claw", "hi", timeout=PATIENCE)
    assert result.status == "failed"
    assert "couldn't generate a response" in str(result.notices[0]).replace("\\", "")


async def test_a_cancelled_turn_is_aborted_and_frees_its_session(gateway, model, tmp_path):
    connector, session = claw(gateway), Session()
    async with connector.running(Context(tmp_path)):
        async with in_background(connector, session.turn(instruction("hang"), timeout=3600)):
            await until(lambda: model.requests, PATIENCE)
        assert await connector.take_turn(session.turn(instruction("say", "free"))) == "free"


async def test_a_reply_sends_files_from_the_workspace_only(gateway, model):
    (gateway.workspace / "report.txt").write_text("all well")
    model.script = lambda request: (
        f"Here.\nMEDIA:https://example.com/a.png\nMEDIA:./report.txt\nMEDIA:{gateway.config_path}"
    )
    async with mesh_with(claw(gateway), workspace=gateway.workspace) as mesh:
        result = await mesh.ask("claw", "hi", timeout=PATIENCE)
    assert [(file.name, file.data) for file in result.attachments] == [("report.txt", b"all well")]
    assert result.text.startswith("Here.\nMEDIA:https://example.com/a.png\n")
    assert "outside the workspace" in result.text


async def test_it_works_on_a_file_and_obeys_no_command_in_its_briefing(gateway, model, mesh):
    def shell(command):
        return Call("tool_call", {"id": "exec", "args": {"command": command}})

    mesh.add("subject", claw(gateway), workspace=gateway.workspace)
    mesh.agent("lead")(work.lead)
    async with mesh:
        await work.work_on_a_file(mesh, model, gateway.workspace, shell)


async def test_every_way_to_write_a_media_line_sends_the_file(gateway, model):
    names = ["plain.txt", "two words.txt", "Makefile", "报告 (1).pdf", "out/deep.tar.gz", "a,b.csv"]
    (gateway.workspace / "out").mkdir()
    for name in names:
        (gateway.workspace / name).write_text(name)
    async with mesh_with(claw(gateway), workspace=gateway.workspace) as mesh:
        for form in ("MEDIA: {name}", "MEDIA:{folder}/{name}", "MEDIA: `./{name}`"):
            lines = "\n".join(form.format(name=name, folder=gateway.workspace) for name in names)
            model.script = lambda request, lines=lines: lines
            result = await mesh.ask("claw", "hi", timeout=PATIENCE)
            assert (result.text, sorted(file.data.decode() for file in result.attachments)) == (
                "",
                sorted(names),
            )


async def test_thinking_is_a_sign_of_work(gateway, model, mesh, monkeypatch):
    mesh.add("subject", claw(gateway, agent="thinker"))
    async with mesh:
        await work.think_at_length(mesh, model, monkeypatch)


async def test_a_call_of_a_mesh_tool_is_announced_once(gateway, model, tmp_path):
    arguments = {"agent": "poet", "text": "六 times seven?"}

    def script(request):
        if request.tool_results:
            return "got it" if "forty-two" in request.tool_results[0] else request.tool_results[0]
        return Call("tool_call", {"id": "agentmesh__ask_agent", "args": arguments}, "Let me ask.")

    model.script = script
    connector, session = claw(gateway, agent="guarded"), Session()
    async with connector.running(Context(tmp_path)):
        assert await connector.take_turn(session.turn("hi")) == "got it"
    assert session.expected == [("ask_agent", arguments)]
    assert [text for kind, text in session.shown if kind == "tool"] == ["ask_agent"]
    [key] = session.bound
    assert key.startswith("agent:guarded:")


@pytest.mark.parametrize(("agent", "runs"), [("main", True), ("guarded", False)])
async def test_a_sender_reaches_the_shell_unless_tools_are_restricted(gateway, model, tmp_path, agent, runs):
    def script(request):
        arguments = {"command": f"touch {tmp_path / 'ran'}"}
        if request.tool_results:
            return "done"
        if "exec" in request.tool_names:
            return Call("exec", arguments)
        return Call("tool_call", {"id": "exec", "args": arguments})

    model.script = script
    connector, session = claw(gateway, agent=agent), Session()
    async with connector.running(Context(tmp_path)):
        assert await connector.take_turn(session.turn("hi")) == "done"
    assert (tmp_path / "ran").exists() == runs
    assert [text for kind, text in session.shown if kind == "tool"] == ["exec"] * runs
    assert session.expected == []


async def test_the_chosen_agent_takes_the_turn(gateway, model):
    model.script = lambda request: "guarded" if "guarded-workspace" in request.system else "another"
    async with mesh_with(claw(gateway, agent="Guarded")) as mesh:
        assert await answer(mesh, "hi") == "guarded"


async def test_an_unknown_agent_is_named(gateway, tmp_path):
    [finding] = await problems(claw(gateway, agent="nobody"), tmp_path)
    assert (finding.level, finding.message) == ("error", "OpenClaw has no agent 'nobody'.")
    assert "guarded" in finding.cure
    async with mesh_with(claw(gateway, agent="nobody")) as mesh:
        result = await mesh.ask("claw", "hi", timeout=PATIENCE)
    assert result.status == "failed"
    assert "nobody" in str(result.notices)
