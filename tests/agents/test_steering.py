"""A person corrects a chain while it runs."""

import anyio
import attrs
import pytest

from agentmesh import Refused, UsageError
from agentmesh.connector import AgentConnector, Reply
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

NOTHING_TO_STEER = "Nothing of yours is running here, so there is nothing to steer."


@attrs.define(kw_only=True, slots=False)
class Steerable(AgentConnector):
    """A host that takes corrections in, refuses them, or accepts them and never reads them."""

    way: str
    turns: list = attrs.field(init=False, factory=list)
    heard: list = attrs.field(init=False, factory=list)

    async def take_turn(self, turn):
        self.turns.append(turn)
        await until(lambda: self.heard or turn.corrections)
        return Reply(f"turn {len(self.turns)}")

    async def steer(self, turn, text):
        if self.way == "breaks":
            raise OSError("gone")
        if self.way != "refuses":
            self.heard.append(text)
        if self.way == "drops":
            await anyio.sleep_forever()
        return self.way == "takes"


def corrections(turn):
    return "|".join(turn.corrections)


async def test_a_python_agent_starts_again_with_the_correction(mesh):
    turns = script(mesh, "alpha", gate := Gate(), echo)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        chain = await chat.say("measure it")
        await gate.reached()
        assert await chat.say("/steer in metres") is None
        result = await mesh.result(chain)
    assert (result.status, result.turns, gate.cancelled) == ("completed", 2, 1)
    assert result.text.startswith("measure it") and result.text.endswith("in metres")
    assert "measure it" in turns[1].prompt and "in metres" in turns[1].prompt
    assert turns[0].id != turns[1].id and turns[0].session_key == turns[1].session_key


@pytest.mark.parametrize(("way", "turns"), [("takes", 1), ("refuses", 2), ("breaks", 2), ("drops", 2)])
async def test_a_hosts_own_way_is_used_and_what_it_drops_is_not_lost(mesh, way, turns):
    mesh.add("alpha", host := Steerable(way=way))
    async with mesh:
        chain = await mesh.send("alpha", "measure it")
        await until(lambda: host.turns)
        assert await mesh.steer(chain, "in metres")
        result = await mesh.result(chain)
    assert (result.text, result.turns) == (f"turn {turns}", turns)
    assert "in metres" in (host.heard[0] if way == "takes" else host.turns[1].prompt)


async def test_every_running_turn_on_any_node_takes_it_and_later_turns_see_it(make_mesh):
    one, two, gate = make_mesh(), make_mesh(), Gate()
    alpha = script(one, "alpha", "@beta @gamma go", echo)
    script(one, "beta", gate, corrections)
    script(two, "gamma", gate, corrections)
    async with one, two:
        await until(lambda: len(one._services.engine.directory.agents) == 3)
        chain = await one.send("alpha", "go")
        await gate.reached(2)
        await one.steer(chain, "in metres")
        assert (await one.result(chain)).text == "[beta] in metres\n\n[gamma] in metres"
    assert alpha[1].corrections == ("in metres",) and "in metres" in alpha[1].prompt


async def test_a_turn_that_waits_for_another_asks_again(mesh):
    script(mesh, "alpha", lambda turn: turn.ask("beta", "go"))
    script(mesh, "beta", lambda turn: corrections(turn) or gate(turn))
    gate = Gate()
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
        await mesh.steer(chain, "in metres")
        result = await mesh.result(chain)
    assert (result.status, result.text) == ("completed", "in metres")


async def test_a_message_that_has_not_started_gets_it_for_no_extra_turn(mesh):
    script(mesh, "alpha", gate := Gate(), corrections)
    async with mesh:
        await mesh.send("alpha", "first")
        await gate.reached()
        waiting = await mesh.send("alpha", "second")
        await mesh.steer(waiting, "in metres")
        gate.open()
        result = await mesh.result(waiting)
    assert (result.text, result.turns, gate.cancelled) == ("in metres", 1, 0)


async def test_it_never_refills_a_limit_and_going_on_brings_it_in(make_mesh):
    mesh = make_mesh(max_turns=2)
    turns = script(mesh, "alpha", gate := Gate("in feet"), gate, corrections)
    async with mesh:
        chain = await mesh.send("alpha", "measure it")
        for count, text in enumerate(["shorter", "in metres"], 1):
            await gate.reached(count)
            await mesh.steer(chain, text)
        gate.open()
        result = await mesh.result(chain)
        assert (result.status, result.reason, result.text, len(turns)) == (
            "stopped",
            "max_turns",
            "in feet",
            2,
        )
        assert "could not start again with the correction. /continue" in result.notices[0].text
        assert (await mesh.result(await mesh.resume(chain))).text == "shorter|in metres"


async def test_it_outlives_a_restart(make_mesh):
    script(mesh := make_mesh(), "alpha", gate := Gate())
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
        await mesh.steer(chain, "in metres")
    script(mesh := make_mesh(), "alpha", corrections)
    async with mesh:
        assert (await mesh.result(chain)).text == "in metres"


async def test_a_chat_steers_only_the_senders_own_work_and_only_once(mesh):
    script(mesh, "alpha", gate := Gate(), gate, corrections)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        await chat.say("/steer too early", group="g")
        chain = await chat.say("@alpha go", group="g")
        await gate.reached()
        await chat.say("/steer not mine", peer="bob", group="g")
        await chat.say("/steer", group="g")
        await chat.say("/steer from a bot", bot=True, group="g")
        for _ in range(2):
            await chat.say("/steer one", id="7", group="g")
        await gate.reached(2)
        await chat.say("/steer two", group="g")
        assert (await mesh.result(chain)).text == "one|two"
        await chat.wait_for(lambda message: message.text == NOTHING_TO_STEER, 2)
        await chat.wait_for(lambda message: message.text.startswith("Say what should change"))


async def test_what_cant_be_steered_is_said(mesh):
    async def meddle(turn):
        with pytest.raises(Refused, match="An agent can't steer"):
            await mesh.steer(turn.chain, "more")
        return "refused"

    script(mesh, "alpha", meddle)
    async with mesh:
        result = await mesh.ask("alpha", "go")
        assert (result.text, await mesh.steer(result.chain, "late")) == ("refused", False)
        with pytest.raises(UsageError, match="no chain"):
            await mesh.steer("0" * 32, "lost")
        with pytest.raises(Refused, match="8000 characters"):
            await mesh.steer(result.chain, "x" * 8001)


async def test_a_turn_that_its_caller_will_call_off_does_not_start_again_first(mesh, monkeypatch):
    async def slow_to_leave(turn):
        try:
            return await turn.ask("beta", "go")
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.2)

    async def asks_again():
        return await mesh.questions(chain) not in ([], first)

    monkeypatch.setattr("agentmesh.agents.steering._TIME_FOR_A_CALLER", 3600)
    script(mesh, "alpha", slow_to_leave)
    beta = script(mesh, "beta", lambda turn: turn.ask_user("Which unit?"))
    async with mesh:
        chain = await mesh.send("alpha", "go", questions=True)
        first = await until(lambda: mesh.questions(chain))
        await mesh.steer(chain, "be exact")
        await until(asks_again)
        await mesh.answer(chain, "metres")
        result = await mesh.result(chain)
    assert (result.text, result.turns, len(beta)) == ("metres", 4, 2)


async def test_a_chat_steers_the_latest_request_that_has_begun(mesh):
    script(mesh, "alpha", handing_over := Gate("@gamma go"), echo)
    script(mesh, "beta", gate := Gate(), corrections)
    script(mesh, "gamma", gate)
    mesh.add("chat", chat := TestChannel())
    async with mesh:
        await chat.say("@alpha first")
        await handing_over.reached()
        second = await chat.say("@beta second")
        await gate.reached()
        await chat.say("@beta third, which waits")
        handing_over.open()
        await gate.reached(2)
        await chat.say("/steer in metres")
        await chat.wait_for(lambda message: message.text.startswith("The correction goes"))
        gate.open()
        assert (await mesh.result(second)).text == "in metres"
