import pytest

from agentmesh import BusError
from agentmesh.connector import ChannelTraits
from agentmesh.testing import TestChannel
from tests.scripted import Gate, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


def session(turn):
    return turn.session_key


def fail_once(monkeypatch, owner, method):
    real = getattr(owner, method)

    async def failing(*arguments, **keywords):
        monkeypatch.setattr(owner, method, real)
        raise BusError("NATS is away.")

    monkeypatch.setattr(owner, method, failing)


async def test_a_stop_that_a_bus_error_cut_short_takes_effect_when_it_comes_again(mesh, monkeypatch):
    script(mesh, "alpha", gate := Gate())
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        first = await chat.say("work")
        await gate.reached()
        fail_once(monkeypatch, mesh._services.bus.chains, "append")
        with pytest.raises(BusError):
            await chat.say("/stop", id="7")
        await chat.say("/stop", id="7")
        assert (await mesh.result(first, timeout=30)).reason == "cancelled"
        await until(lambda: gate.cancelled)

        second = await chat.say("more")
        await chat.say("/stop", id="7")
        gate.open()
        assert (await mesh.result(second)).status == "completed"


async def test_so_does_a_new(mesh, monkeypatch):
    script(mesh, "alpha", session)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        before = (await mesh.result(await chat.say("hi"))).text
        fail_once(monkeypatch, mesh._services.bus.mailboxes, "reset")
        with pytest.raises(BusError):
            await chat.say("/new", id="7")
        for _ in range(2):
            await chat.say("/new", id="7")
            assert (await mesh.result(await chat.say("hi"))).text == f"{before}:new:1"


async def test_a_guests_new_resets_no_shared_session_that_the_guest_cant_reach(mesh):
    script(mesh, "desk", lambda turn: turn.ask("clerk", "which?"), session="main")
    script(mesh, "vault", session, session="main")
    script(mesh, "clerk", session)
    mesh.add("guests", guests := TestChannel(), agent="desk", may_call=["desk"])
    async with mesh:
        owners = (await mesh.ask("vault", "hi")).text
        guests_own = (await mesh.result(await guests.say("hi"))).text
        await guests.say("/new")
        assert (await mesh.ask("vault", "hi")).text == owners
        assert (await mesh.result(await guests.say("hi"))).text == f"{guests_own}:new:1"


async def test_a_new_is_refused_when_the_storage_is_full(make_mesh):
    mesh = make_mesh(max_storage=1)
    script(mesh, "alpha", session)
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        await chat.say("/new")
        (notice,) = await chat.wait_for(count=1)
    assert notice.reason == "storage_full"


async def test_hints_name_commands_as_they_are_typed_and_leave_agents_words_alone(make_mesh):
    class Exclaiming(TestChannel):
        traits = ChannelTraits(command_prefix="!")

    script(mesh := make_mesh(max_hops=1), "alpha", "@beta try /stop")
    script(mesh, "beta", "never")
    mesh.add("chat", chat := Exclaiming())
    async with mesh:
        for text in ("/help", "hello", "@alpha go"):
            await chat.say(text)
        help, unaddressed, limit = (message.text for message in await chat.wait_for(count=3))
    assert "\n!stop: " in help and "/" not in help
    assert "!agents lists them" in unaddressed
    assert "!continue goes on" in limit and "try /stop" in limit
