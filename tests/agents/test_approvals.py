"""What "always, in this session" covers, and how long an approval waits."""

import pytest

from agentmesh.testing import TestChannel
from tests.scripted import script

pytestmark = pytest.mark.anyio


async def careful(turn):
    kind, _, action = turn.text.removeprefix("@alpha ").partition(":")
    return str(await turn.approve(action, kind=kind or None))


async def test_always_holds_for_that_session_person_and_kind_alone(mesh):
    verdicts = iter(["always", False, False, False, False, "always", False])
    script(mesh, "alpha", careful)
    mesh.add("chat", chat := TestChannel(approve=lambda approval: next(verdicts)), agent="alpha")

    async def allowed(text, **where):
        return (await mesh.result(await chat.say(f"@alpha {text}", **{"group": "g"} | where))).text == "True"

    async with mesh:
        assert await allowed("edit:a.txt") and await allowed("edit:b.txt")
        assert not await allowed("run:a.txt")
        assert not await allowed("edit:a.txt", peer="bob")
        assert not await allowed("edit:a.txt", group="another")
        await chat.say("/new", group="g")
        assert not await allowed("edit:a.txt")
        assert await allowed(":ls") and await allowed(":ls") and not await allowed(":ls; rm x")
    assert [approval.always for approval in chat.approvals[::5]] == ["edit", "this same action"]
    assert len(chat.approvals) == 7


async def test_it_waits_as_long_as_a_question_or_says_that_the_host_wont(make_mesh):
    async def twice(turn):
        return str([await turn.approve("Run it?"), await turn.approve("Run it?", timeout=60)])

    script(mesh := make_mesh(question_timeout="2h"), "alpha", twice)
    mesh.add("chat", chat := TestChannel(approve=True), agent="alpha")
    async with mesh:
        assert (await mesh.result(await chat.say("go"))).text == "[True, True]"
    assert [(approval.timeout, approval.question) for approval in chat.approvals] == [
        (7200, "Run it?"),
        (60, "Run it?\n\n(alpha waits only 60 seconds for this.)"),
    ]
