"""Several people, and several of our bots, in one group."""

import pytest

from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script

pytestmark = pytest.mark.anyio


@pytest.fixture
async def busy(mesh):
    """Ann has alpha at work, and Bob has beta."""
    gate = Gate()
    script(mesh, "alpha", gate, aliases=["first mate"])
    script(mesh, "beta", gate)
    script(mesh, "idle", echo)
    mesh.add("chat", chat := TestChannel(username="our_bot"))
    async with mesh:
        chains = {
            "ann": await chat.say("@alpha count the owls", name="Ann", group="g"),
            "bob": await chat.say("@beta draw a map", peer="bob", name="Bob", group="g"),
        }
        await gate.reached(2)
        yield chat, gate, chains


@pytest.mark.parametrize(
    ("peer", "text", "stopped"),
    [
        ("ann", "/stop", ["ann"]),
        ("bob", "/stop@our_bot", ["bob"]),
        ("cy", "/stop", ["ann", "bob"]),
        ("ann", "/stop all", ["ann", "bob"]),
        ("ann", "/stop beta", ["bob"]),
        ("bob", "/stop @Alpha", ["ann"]),
        ("bob", "/stop first mate", ["ann"]),
        ("bob", "@alpha /stop", ["ann"]),
        ("ann", "/stop idle", []),
        ("ann", "/stop nobody", []),
        ("ann", "/stop@other_bot", []),
    ],
)
async def test_a_stop_spares_the_work_of_others_unless_it_names_it(mesh, busy, peer, text, stopped):
    chat, gate, chains = busy
    await chat.say(text, peer=peer, name=peer.title(), group="g")
    gate.open()
    for owner, chain in chains.items():
        result = await mesh.result(chain)
        if owner in stopped:
            by = "on request" if owner == peer else f"by {peer.title()}"
            assert [notice.text for notice in result.notices] == [f"Stopped {by} (cancelled)."]
        else:
            assert result.text == "done"
    if text in ("/stop idle", "/stop nobody"):
        await chat.wait_for(lambda message: message.kind == "notice" and text[6:] in message.text)


async def test_status_says_who_works_on_what_and_who_waits(mesh, busy):
    chat, _, _ = busy
    await chat.say("@alpha and the bats", peer="cy", name="Cy", group="g")
    await chat.say("/status", peer="cy", group="g")
    await chat.say("/status", peer="cy", group="another")
    here, elsewhere = sorted(await chat.wait_for(count=2), key=lambda message: message.origin.group != "g")
    ann, bob, cy = here.text.split("\n\n")[1:]
    assert all(part in ann for part in ("Ann", "count the owls", "alpha has worked for"))
    assert all(part in bob for part in ("Bob", "draw a map", "beta has worked for"))
    assert all(part in cy for part in ("Cy", "and the bats", "waits"))
    assert "owls" not in elsewhere.text


async def test_a_message_behind_a_long_turn_gets_one_notice(mesh, monkeypatch):
    monkeypatch.setattr("agentmesh.agents.oversight._LONG_TURN", 0)
    monkeypatch.setattr("agentmesh.agents.oversight._CHECK_EVERY", 0.05)
    script(mesh, "alpha", gate := Gate())
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh:
        chains = [await chat.say("first")]
        for count in (1, 2):
            chains.append(await chat.say("more"))
            await chat.wait_for(count=count)
        gate.open()
        results = [await mesh.result(chain) for chain in chains]
    assert [(result.status, len(result.notices)) for result in results] == [
        ("completed", n) for n in (0, 1, 1)
    ]
    assert "/steer" in chat.sent[0].text and "/stop" in chat.sent[0].text


async def test_a_follow_up_needs_no_mention(mesh):
    turns = script(mesh, "alpha", "here")
    mesh.add("chat", chat := TestChannel(), follow_up="2m")
    mesh.add("strict", strict := TestChannel())
    async with mesh:
        for channel in (chat, strict):
            await channel.say("@alpha hi", group="g" if channel is chat else "h")
            await channel.wait_for()
        assert await strict.say("and then?", group="h") is None
        assert await chat.say("me too", peer="bob", group="g") is None
        assert await chat.say("@bob lunch?", group="g") is None
        assert await chat.say("yes", group="g", replied_peer="bob") is None
        await mesh.result(await chat.say("and then?", group="g"))
    assert turns[-1].text == "and then?"


async def test_a_follow_up_runs_out(mesh):
    script(mesh, "alpha", "here")
    script(mesh, "clock", Gate(), timeout=0.2)
    mesh.add("chat", chat := TestChannel(), follow_up=0.1)
    async with mesh:
        await chat.say("@alpha hi", group="g")
        await chat.wait_for()
        await mesh.ask("clock", "outlast it")
        assert await chat.say("and then?", group="g") is None


@pytest.fixture
async def bots(mesh):
    turns = {name: script(mesh, name, echo) for name in ("alpha", "beta")}
    channels = [TestChannel(self_id=name, username=f"{name}_bot", groups=["g"]) for name in turns]
    for channel in channels:
        mesh.add(channel.username, channel, agent=channel.self_id)
    async with mesh:
        for channel in channels:
            await channel.say("listening yet?", group="g")
        yield channels, turns


async def seen_by_all(channels, text):
    """As in a basic group, where each bot has its own id for the message."""
    said = {"group": "g", "shared_id": False, "fingerprint": text}
    return [await channel.say(text, id=f"{channel.username} {text}", **said) for channel in channels]


async def test_a_bare_command_is_answered_by_one_bot(mesh, bots):
    channels, _ = bots
    await seen_by_all(channels, "/agents")
    await seen_by_all(channels, "/help@alpha_bot")
    await seen_by_all(channels, "/help@beta_bot")
    for channel in channels:
        await channel.wait_for(lambda message: "/stop" in message.text)
    assert sorted(len(channel.sent) for channel in channels) == [1, 2]


async def test_another_command_goes_whole_to_the_agent_of_the_bot_that_it_names(mesh, bots):
    channels, turns = bots
    assert await seen_by_all(channels, "/report@other_bot @alpha today") == [None, None]
    none, chain = await seen_by_all(channels, "/report@Beta_Bot today")
    await mesh.result(chain)
    assert (none, turns["alpha"], turns["beta"][0].text) == (None, [], "/report@Beta_Bot today")


@pytest.mark.parametrize("handover", ["mention", "send"])
async def test_a_fresh_session_never_sees_the_result_of_a_task_from_before(mesh, handover):
    async def send(turn):
        await turn.send("beta", "dig")

    alpha = script(mesh, "alpha", "@beta dig" if handover == "mention" else send, echo)
    script(mesh, "beta", gate := Gate("a bone"))
    mesh.add("chat", chat := TestChannel(), agent="alpha", mirror=False)
    async with mesh:
        chain = await chat.say("go")
        await gate.reached()
        await chat.say("/new")
        gate.open()
        assert "a bone" in (await mesh.result(chain)).text
        await mesh.result(await chat.say("hello"))
    assert [turn.text for turn in alpha if turn.session_key.endswith(":new:1")] == ["hello"]
