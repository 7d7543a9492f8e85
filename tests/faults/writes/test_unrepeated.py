"""What a command that was cut short does when it comes again late, or never."""

import pytest

from agentmesh import BusError
from agentmesh.testing import TestChannel
from tests.scripted import Gate, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


def fail_next_post(monkeypatch, mesh):
    """That of a command's answer or notice, which follows its effect."""
    mailboxes = mesh._services.bus.mailboxes
    post = mailboxes.post

    async def failing(mailbox, message):
        monkeypatch.setattr(mailboxes, "post", post)
        raise BusError("NATS is away.")

    monkeypatch.setattr(mailboxes, "post", failing)


@pytest.mark.parametrize("has_run", [True, False])
async def test_a_new_that_comes_again_after_a_later_message_resets_once(mesh, monkeypatch, has_run):
    gate = Gate()

    async def session(turn):
        if turn.text == "hold":
            await gate(turn)
        return turn.session_key

    mesh.agent("alpha")(session)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        first = await chat.say("hold")
        await gate.reached()
        fail_next_post(monkeypatch, mesh)
        with pytest.raises(BusError):
            await chat.say("/new", id="7")
        second = await chat.say("two")
        if has_run:
            gate.open()
            await mesh.result(second)
        await chat.say("/new", id="7")
        gate.open()
        keys = [(await mesh.result(chain)).text for chain in (first, second, await chat.say("three"))]
        assert keys[1:] == [f"{keys[0]}:new:1"] * 2


async def test_a_stop_that_comes_again_after_a_later_message_leaves_that_alone(mesh, monkeypatch):
    script(mesh, "alpha", gate := Gate())
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        first = await chat.say("one")
        await gate.reached()
        fail_next_post(monkeypatch, mesh)
        with pytest.raises(BusError):
            await chat.say("/stop", id="7")
        second = await chat.say("two")
        await chat.say("/stop", id="7")
        gate.open()
        assert [(await mesh.result(chain)).status for chain in (first, second)] == ["stopped", "completed"]


async def test_the_chat_is_told_of_a_stop_that_failed_halfway_and_is_not_repeated(mesh, monkeypatch):
    script(mesh, "alpha", gate := Gate())
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        running, waiting = await chat.say("one"), await chat.say("two")
        await gate.reached()
        for chain in (waiting, running):
            fail_next_post(monkeypatch, mesh)
            with pytest.raises(BusError):
                await mesh.stop(chain)
        await until(lambda: len(chat.sent) == 2)
        assert {(m.chain, m.reason) for m in chat.sent} == {(running, "cancelled"), (waiting, "cancelled")}
