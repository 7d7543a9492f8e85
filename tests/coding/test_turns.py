"""Each real coding agent in one mesh, which its tests share."""

import json
import re
import threading

import anyio
import pytest

from agentmesh.builtin.acp.client import Client
from agentmesh.builtin.acp.coding import DIALECTS
from agentmesh.serve.mcp import server
from tests.coding.scene import approving, last_result, repeat_result, staged
from tests.real.coding_agents import CLAUDE, CODEX, GEMINI, OPENCODE, OPENCODE_PRICES
from tests.real.model import Fail, Hang, Say, Tokens
from tests.waiting import until

pytestmark = [pytest.mark.real, pytest.mark.anyio]

#: The seconds after which the programs are to give up on a tool, in place of their 60 to 600.
TOOL_TIMEOUT = 3


@pytest.fixture(scope="module")
async def scene(program, model, tmp_path_factory):
    hasty = {"OPENCODE_CONFIG_CONTENT": json.dumps({"experimental": {"mcp_timeout": TOOL_TIMEOUT * 1000}})}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "HEARTBEAT", TOOL_TIMEOUT / 10)
        for dialect in DIALECTS.values():
            if dialect.tool_timeout <= 600:
                patch.setattr(dialect, "tool_timeout", TOOL_TIMEOUT)
        async with staged(program, model, tmp_path_factory.mktemp(program.name), env=hasty) as scene:
            yield scene


def opencodes_price(tokens):
    fresh = tokens.input_tokens - tokens.cached_tokens
    counts = {"input": fresh, "output": tokens.output_tokens, "cache_read": tokens.cached_tokens}
    return sum(count * OPENCODE_PRICES[name] for name, count in counts.items()) / 10**6


async def test_the_reply_holds_no_warning_and_the_usage_is_the_turns_own(scene):
    costs = []
    for text in ("One.", "Two."):
        requests = scene.play(Say(text, tokens=Tokens(1000, 50, 300)))
        result = await scene.talk.ask("Count")
        assert (result.text, Tokens.of(result.usage)) == (text, requests[0].served)
        costs.append(result.usage.cost)
    assert costs[0] == costs[1]
    assert len(requests) == 1
    assert (costs[0] is None) == (scene.program is CODEX)  # No table has the price of "scripted".


async def test_a_handover_by_mention(scene):
    requests = scene.play("@helper the dishes", "All done.")
    result = await scene.talk.ask("Hand over")
    assert (result.text, result.turns) == ("All done.", 3)
    assert re.search(r"helped with .*the dishes", json.dumps(requests[-1].messages))


async def test_a_handover_by_tool_needs_no_approval_and_counts_both_calls(scene):
    asked, since = [], len(scene.model.requests)
    requests = scene.play(scene.mesh_tool("ask_agent", agent="helper", text="the laundry"), repeat_result)
    result = await scene.talk.ask("Delegate", on_approval=approving(False, asked))
    assert ("helped with the laundry" in result.text, asked) == (True, [])
    if scene.program is OPENCODE:  # It tells the tokens of its last call only.
        assert Tokens.of(result.usage) == requests[-1].served
        assert result.usage.cost == pytest.approx(opencodes_price(scene.model.tally(since)))
    else:
        assert Tokens.of(result.usage) == scene.model.tally(since)


async def test_a_question_outlasts_the_programs_tool_timeout(scene):
    tickets, questions = [], []

    def wait_or_repeat(request):
        if ticket := re.search(r"keep_waiting with the ticket \W+(\w+)", last_result(request)):
            tickets.append(ticket[1])
            return scene.program.mesh_tool(request, "keep_waiting", ticket=ticket[1])
        return repeat_result(request)

    async def on_question(question):
        questions.append(question)
        await anyio.sleep(TOOL_TIMEOUT * 1.3)
        return "mauve"

    scene.play(scene.mesh_tool("ask_user", question="Which colour?"), wait_or_repeat)
    assert "mauve" in await scene.talk.answer("Paint", on_question=on_question)
    assert (len(questions), bool(tickets)) == (1, scene.program in (CODEX, GEMINI))


async def test_an_approval_shows_the_edit_or_the_command(scene):
    edited, touched, asked = scene.new_file(), scene.new_file(), []
    scene.play(scene.program.write(edited, "new words"), scene.program.run(f"touch {touched}"), "Done.")
    assert await scene.talk.answer("Edit", on_approval=approving(True, asked)) == "Done."
    assert (edited.read_text(), touched.exists()) == ("new words\n", True)
    edit, command = asked
    assert edited.name in edit.question
    assert "\n+new words" in edit.question
    assert edit.always == "edit files in its workspace"
    assert f"touch {touched}" in command.question


@pytest.mark.parametrize("act", ["edit", "command"])
async def test_a_denial_holds_and_is_told(scene, act):
    file, asked = scene.new_file(), []
    call = scene.program.write(file, "no") if act == "edit" else scene.program.run(f"touch {file}")
    scene.play(call, "I was not allowed to.")
    reply = await scene.talk.answer("Try", on_approval=approving(False, asked))
    assert (len(asked), file.exists()) == (1, False)
    if scene.program in (CLAUDE, GEMINI):
        assert reply == "I was not allowed to."
    else:
        assert reply.startswith("(I stopped, since this was not approved: ")


async def test_a_models_error_fails_the_turn_and_the_next_one_works(scene):
    scene.play(Fail(400, "the cheese is off"))
    assert "the cheese is off" in await scene.talk.failure("Fail")
    scene.play("Better.")
    assert await scene.talk.answer("Again") == "Better."


async def test_a_stop_ends_the_turn_and_the_session_goes_on(scene):
    requests = scene.play(Hang(), "Still here.")
    chain = await scene.talk.send("Remember the walrus")
    await until(lambda: requests, timeout=60)
    await scene.talk.mesh.stop(chain)
    assert (await scene.talk.result(chain)).status == "stopped"
    assert await scene.talk.answer("Hello?") == "Still here."
    assert "Count" in json.dumps(requests[-1].messages)


async def test_a_correction_joins_the_turn_or_starts_it_again(scene, monkeypatch):
    def obey(request):
        return "Bonjour." if "in French" in json.dumps(request.messages) else "Not corrected."

    async def steer(*arguments, steer=Client.steer):
        offers.append(await steer(*arguments))
        return offers[-1]

    offers, is_native = [], scene.program in (CLAUDE, CODEX)
    monkeypatch.setattr(Client, "steer", steer)
    requests = scene.play(Hang(release := threading.Event(), then="Hello."), obey)
    chain = await scene.talk.send("Greet")
    await until(lambda: requests, timeout=60)
    await scene.talk.mesh.steer(chain, "in French")
    assert await until(lambda: offers) == [is_native]
    await until(lambda: is_native or len(requests) == 2, timeout=60)
    release.set()
    result = await scene.talk.result(chain)
    assert (result.text.split()[-1], result.turns) == ("Bonjour.", 1 if is_native else 2)
