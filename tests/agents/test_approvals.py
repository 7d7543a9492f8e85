"""What "always, in this session" covers, and how long an approval waits."""

import anyio
import pytest

from agentmesh import UsageError
from agentmesh.testing import TestChannel
from tests.scripted import script
from tests.waiting import until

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


async def test_it_is_asked_again_after_its_channel_restarts(make_mesh, monkeypatch):
    monkeypatch.setattr("agentmesh.chains.audience._CHECK_EVERY", 0.05)
    turns = script(agents := make_mesh(), "alpha", careful)
    (first := make_mesh()).add(
        "chat", chat := TestChannel(approve=lambda _: anyio.sleep_forever()), agent="alpha"
    )
    (second := make_mesh()).add("chat", TestChannel(approve=True), agent="alpha")
    async with agents:
        async with first:
            chain = await chat.say("edit:a.txt")
            await until(lambda: chat.approvals)
        async with second:
            assert ((await second.result(chain)).text, len(turns)) == ("True", 1)


async def test_it_is_denied_once_its_client_has_left(mesh, monkeypatch):
    async def leave(approval):
        waiting.cancel()
        await anyio.sleep_forever()

    monkeypatch.setattr("agentmesh.chains.audience._CHECK_EVERY", 0.05)
    script(mesh, "alpha", careful)
    async with mesh:
        with anyio.CancelScope() as waiting:
            await mesh.ask("alpha", "edit:a.txt", id=1, on_approval=leave)
        assert (await mesh.ask("alpha", "edit:a.txt", id=1)).text == "False"


async def test_always_is_not_shared_with_the_same_id_on_another_channel(mesh):
    async def always(approval):
        return "always"

    script(mesh, "alpha", careful, session="main")
    async with mesh:
        assert (await mesh.ask("alpha", "edit:a", channel="web", peer=42, on_approval=always)).text == "True"
        assert (await mesh.ask("alpha", "edit:b", channel="web", peer=42)).text == "True"
        assert (await mesh.ask("alpha", "edit:b", channel="mail", peer=42)).text == "False"


async def test_a_bad_request_is_refused_with_the_cause(mesh):
    async def ask(turn):
        for wrong in ({"question": 5}, {"kind": 5}, *({"timeout": t} for t in ("1", -1, float("nan")))):
            with pytest.raises(UsageError, match=f"An approval's .*{next(iter(wrong))}"):
                await turn.approve(**{"question": "Run it?"} | wrong)
        return "refused"

    script(mesh, "alpha", ask)
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text == "refused"
