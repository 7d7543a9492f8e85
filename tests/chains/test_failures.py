"""A failure is heard, made up for, or caught."""

import time
from contextlib import suppress

import pytest

from agentmesh import AgentError, Attachment, ConfigError, Mesh, Refused
from agentmesh.connector import AgentConnector, Unavailable
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, reasons, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio

BROKEN = AgentError("HTTP 401: key abc")


@pytest.mark.parametrize(("answer", "told"), [(BROKEN, "failed (agent_error)"), (None, "gave no answer")])
async def test_a_lead_that_hears_failures_gets_one_turn_with_the_codes(mesh, answer, told):
    lead = script(mesh, "lead", "@legal review it", "Legal is out.", hear_failures=True)
    script(mesh, "legal", answer)
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (lead[1].kind, lead[1].text, result.text) == ("result", f"[legal] {told}", "Legal is out.")
    assert "key abc" not in lead[1].prompt and "Try another way" in lead[1].prompt


async def test_a_model_hears_failures_by_default_and_its_retries_end_within_the_limits(make_mesh):
    class Model(AgentConnector):
        async def take_turn(self, turn):
            return "@legal try again"

    mesh = make_mesh(max_turns=7)
    mesh.add("lead", Model())
    legal = script(mesh, "legal", BROKEN)
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.reason, result.turns, len(legal)) == ("max_turns", 7, 3)


@pytest.mark.parametrize("way", ["mention", "ask"])
async def test_fallbacks_get_the_message_in_order_and_each_uses_a_turn(mesh, way):
    def hand_over(turn):
        task = "@legal review it"
        return task if way == "mention" else turn.ask("legal", task, attachments=turn.attachments)

    script(mesh, "lead", hand_over, echo, may_call=["legal", "second", "third"])
    script(mesh, "legal", BROKEN, fallback=["lead", "barred", "second", "third"])
    barred = script(mesh, "barred", "never")
    script(mesh, "second", BROKEN, fallback=["barred"])
    third = script(mesh, "third", "reviewed")
    async with mesh:
        result = await mesh.ask("lead", "go", attachments=[contract := Attachment("a.txt", b"a")])
    assert (result.status, result.reason, result.text, barred) == ("completed", None, "reviewed", [])
    assert result.turns == (5 if way == "mention" else 4)
    assert (third[0].text, third[0].attachments) == ("@legal review it", (contract,))
    assert "meant for legal" in third[0].prompt
    assert [notice.text for notice in result.notices] == [
        "legal failed: HTTP 401: key abc",
        "second stands in for legal, which failed (agent_error).",
        "second failed: HTTP 401: key abc",
        "third stands in for second, which failed (agent_error).",
    ]


async def test_when_the_last_fallback_fails_too_so_does_the_chain(mesh):
    script(mesh, "lead", BROKEN, fallback=["second"])
    script(mesh, "second", BROKEN, fallback=["lead"])
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.status, result.turns) == ("failed", 2)


async def test_a_fallback_that_waits_further_up_is_passed_over(mesh):
    script(mesh, "top", lambda turn: turn.ask("middle", "go"))
    script(mesh, "middle", lambda turn: turn.ask("low", "go"))
    script(mesh, "low", BROKEN, fallback=["top", "spare"])
    script(mesh, "spare", "here")
    async with mesh:
        result = await mesh.ask("top", "go")
    assert (result.status, result.text) == ("completed", "here")


async def test_a_fallback_past_the_budget_is_not_tried(make_mesh):
    mesh = make_mesh(max_turns=1)
    script(mesh, "lead", BROKEN, fallback=["second"])
    second = script(mesh, "second", "here")
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.status, reasons(result), second) == ("stopped", ["agent_error", "max_turns"], [])


async def test_a_channels_may_call_holds_for_fallbacks(mesh):
    script(mesh, "desk", BROKEN, fallback=["vault"])
    vault = script(mesh, "vault", "the secrets")
    mesh.add("guests", guests := TestChannel(), agent="desk", may_call=["desk"])
    async with mesh:
        assert (await mesh.result(await guests.say("hi"))).status == "failed"
    assert vault == []


@pytest.mark.parametrize("how", ["unavailable", "no process"])
async def test_a_lead_whose_specialist_is_down_is_answered_by_the_fallback(make_mesh, how):
    mesh, other = make_mesh(), make_mesh()
    script(mesh, "lead", "@legal review it", echo)
    script(mesh, "second", "reviewed")
    mesh.add("chat", chat := TestChannel(), agent="lead", mirror=False)
    answers = [Unavailable("away")] if how == "unavailable" else []
    legal = script(mesh if answers else other, "legal", *answers, "back", fallback=["second"])
    async with other:
        pass
    async with mesh:
        result = await mesh.result(await chat.say("go"), timeout=60)
        assert [message.text for message in await chat.wait_for(count=2)] == [
            "second stands in for legal, which is down.",
            "reviewed",
        ]
        async with other:
            assert (await mesh.result(await chat.say("@legal and now?"))).text == "back"
    assert (result.status, len(legal)) == ("completed", len(answers) + 1)


async def test_try_later_makes_the_message_wait_as_long_as_it_says_and_calls_no_fallback(mesh):
    tries = []

    def busy(turn):
        tries.append(time.monotonic())
        if len(tries) == 1:
            raise Unavailable("429", retry_after=2)
        return turn.text

    script(mesh, "model", busy, fallback=["second"])
    second = script(mesh, "second", "here")
    async with mesh:
        first = await mesh.send("model", "one")
        await until(lambda: tries)
        assert (await mesh.ask("model", "two")).text == "two"
        result = await mesh.result(first)
    assert tries[1] - tries[0] >= 2 and (result.status, result.text, second) == ("completed", "one", [])
    assert [notice.text for notice in result.notices] == [
        "model was told to try later (429). The message waits."
    ]


@pytest.mark.parametrize(("fallback", "cause"), [("nobody", "no agent named"), ("lead", "for itself")])
async def test_a_fallback_must_be_another_agent(fallback, cause):
    script(mesh := Mesh(), "lead", echo, fallback=[fallback])
    with pytest.raises(ConfigError, match=f"agents.lead.fallback: .*{cause}"):
        async with mesh:
            pass


async def catching(turn):
    try:
        return await turn.ask("middle", "go")
    except AgentError:
        return "did it myself"


async def test_a_failure_that_a_handler_catches_at_any_depth_leaves_the_chain_completed(mesh):
    script(mesh, "lead", catching)
    script(mesh, "middle", lambda turn: turn.ask("legal", "go"))
    script(mesh, "legal", BROKEN)
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.status, result.reason, reasons(result)) == ("completed", None, ["agent_error"])


async def test_one_that_nobody_catches_still_fails_it(mesh):
    async def both(turn):
        await turn.send("legal", "go")
        return await catching(turn)

    script(mesh, "lead", both)
    script(mesh, "middle", BROKEN)
    script(mesh, "legal", Gate(), timeout=0.1)
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.status, result.reason) == ("failed", "turn_timeout")


async def test_refused_calls_use_no_turn(make_mesh):
    mesh = make_mesh(max_turns=4)

    async def middle(turn):
        for agent in ("lead", "lead", "lead", "middle", "barred"):
            with pytest.raises(Refused):
                await turn.ask(agent, "may I?")
        return await turn.ask("legal", "one") + await turn.ask("legal", "two")

    script(mesh, "lead", lambda turn: turn.ask("middle", "go"))
    script(mesh, "middle", middle, may_call=["lead", "legal"])
    script(mesh, "barred", "never")
    script(mesh, "legal", echo)
    async with mesh:
        result = await mesh.ask("lead", "go")
    assert (result.text, result.turns, reasons(result)) == ("onetwo", 4, ["deadlock", "not_allowed"])


@pytest.mark.parametrize(
    ("agent", "outside"), [("lead", False), ("barred", False), ("nobody", False), ("barred", True)]
)
async def test_endless_refusals_end(mesh, agent, outside):
    async def insist(turn):
        while True:
            if outside:
                await chat._inbox.call_tool(turn.tools.token, "ask_agent", {"agent": agent, "text": "again"})
            else:
                with suppress(Refused, ValueError):
                    await turn.ask(agent, "again")

    script(mesh, "lead", lambda turn: turn.ask("middle", "go"))
    script(mesh, "middle", insist, may_call=["lead"])
    script(mesh, "barred", "never")
    mesh.add("chat", chat := TestChannel())
    async with mesh:
        result = await mesh.ask("lead", "go", timeout=120)
        ended = await stored_events(mesh, "turn_ended", 2)
    assert result.status in ("stopped", "failed") and result.turns == 2
    assert (ended[0].recipient, ended[0].status) == ("middle", "failed")
