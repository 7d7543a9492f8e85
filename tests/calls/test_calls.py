"""Calls that agents make from outside their turn's process: with a token, or through a host's plugin."""

import pytest

from agentmesh import Client, Refused, UsageError, connect
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, gather, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


def token_of(mesh, agent):
    return mesh._services.tokens.issue(agent)


def as_holder_of(mesh, token):
    return Client(mesh._services, mesh._services.tokens.check(token))


async def test_a_session_token_puts_a_call_in_that_sessions_chain(mesh, nats_url, mesh_name, monkeypatch):
    alpha = script(mesh, "alpha", gate := Gate(), concurrency=2)
    beta = script(mesh, "beta", echo)
    async with mesh:
        chains = {peer: await mesh.send("alpha", "go", peer=peer) for peer in ("ann", "bob")}
        await gate.reached(2)
        for turn in alpha:
            monkeypatch.setenv("AGENTMESH_TOKEN", turn.tools.token)
            async with connect(nats=nats_url, name=mesh_name) as shell:
                assert (await shell.ask("beta", turn.origin.peer)).text == turn.origin.peer
    assert {turn.text: turn.chain for turn in beta} == chains
    assert [turn.hops_left for turn in beta] == [8, 8]


async def test_a_wrong_token_is_refused(mesh, nats_url, mesh_name, monkeypatch):
    script(mesh, "alpha", "hi")
    async with mesh:
        forged = token_of(mesh, "alpha").replace("am1.YWxwaGE", "am1.YmV0YQ")
        monkeypatch.setenv("AGENTMESH_TOKEN", forged)
        with pytest.raises(UsageError, match="not a token of this mesh"):
            async with connect(nats=nats_url, name=mesh_name):
                pass


async def test_a_call_from_an_unknown_turn_borrows_only_the_counters(make_mesh):
    mesh = make_mesh(max_turns=4)
    script(mesh, "front", "@alpha go")
    script(mesh, "alpha", gate := Gate())
    beta = script(mesh, "beta", echo)
    async with mesh:
        await mesh.send("alpha", "shallow", peer="bob")
        deep = await mesh.send("front", "go", peer="ann")
        await gate.reached(2)
        shell = as_holder_of(mesh, token_of(mesh, "alpha"))
        results = [await shell.ask("beta", "private") for _ in range(3)]
        gate.open()
        anns = await mesh.result(deep)
    assert [(result.text, result.reason) for result in results] == [
        *[("private", None)] * 2,
        ("", "max_turns"),
    ]
    assert {(turn.hops_left, turn.origin.channel, turn.origin.account) for turn in beta} == {
        (7, "agent", "alpha")
    }
    assert len({turn.session_key for turn in beta}) == 2
    assert "private" not in repr(anns)


async def test_unprompted_calls_are_counted_for_each_agent(make_mesh):
    mesh = make_mesh(max_unprompted=2)
    for name in ("alpha", "beta", "gamma"):
        script(mesh, name, echo)
    async with mesh:
        alpha, beta = (as_holder_of(mesh, token_of(mesh, name)) for name in ("alpha", "beta"))
        results = await gather(*(alpha.ask("gamma", "hi") for _ in range(4)))
        assert sorted(result.reason or "" for result in results) == ["", "", *["max_unprompted"] * 2]
        assert (await beta.ask("gamma", "hi")).text == "hi"


async def test_the_result_of_an_unprompted_task_gives_its_sender_a_turn(mesh):
    alpha = script(mesh, "alpha", "noted")
    script(mesh, "beta", "the work")
    async with mesh:
        await mesh.result(await as_holder_of(mesh, token_of(mesh, "alpha")).send("beta", "work"))
    assert [(turn.kind, turn.text) for turn in alpha] == [("result", "the work")]


async def test_a_hosts_own_sessions_stay_apart_and_get_their_late_answers(mesh):
    script(mesh, "host", gate := Gate())
    beta = script(mesh, "beta", echo)
    mesh.add("plugin", channel := TestChannel())
    async with mesh:
        await mesh.send("host", "somebody else's turn")
        await gate.reached()
        token, inbox = token_of(mesh, "host"), await until(lambda: channel._inbox)
        for session in ("one", "two", "one"):
            call = {"agent": "beta", "text": session}
            assert await inbox.call_tool(token, "ask_agent", call, host_session=session) == session
        await inbox.call_tool(token, "send_to_agent", {"agent": "beta", "text": "late"}, host_session="two")
        (late,) = await channel.wait_for(lambda message: message.kind == "reply")
    one, two, one_again, two_again = (turn.session_key for turn in beta)
    assert one == one_again != two == two_again
    assert (late.text, late.origin.account, late.origin.peer) == ("late", "host", "two")
    assert {turn.hops_left for turn in beta} == {9}


async def test_a_post_needs_may_post_and_its_mentions_hand_over(mesh):
    script(mesh, "alpha", lambda turn: f"Filed: {turn.text}", may_post=["chat:g"])
    script(mesh, "beta", "entry 7")
    mesh.add("chat", channel := TestChannel(groups=["g", "g2"]), mirror=False)
    async with mesh:
        await until(lambda: channel._inbox)
        with pytest.raises(Refused, match="may_post: chat:g"):
            await mesh.post("alpha", "chat:g2", "hello")
        await mesh.post("alpha", "chat:g:40", "hello")
        await channel.wait_for()
        await mesh.post("alpha", "chat:g", "@beta archive this")
        sent = await channel.wait_for(count=2)
    assert [(m.text, m.origin.group, m.origin.thread) for m in sent] == [
        ("hello", "g", "40"),
        ("Filed: entry 7", "g", None),
    ]


async def test_posts_draw_on_the_turns_budget(make_mesh):
    mesh = make_mesh(max_turns=3)

    async def flood(turn):
        return "|".join([await turn.tools.call("post", {"to": "chat:ann", "text": "hi"}) for _ in range(3)])

    script(mesh, "alpha", flood, may_post=["chat:ann"])
    events = []
    mesh.on_event(events.append)
    mesh.add("chat", TestChannel())
    async with mesh:
        first, second, third = (await mesh.ask("alpha", "go")).text.split("|")
    assert first == second == "Posted." and "max_turns = 3" in third
    assert [(e.kind, e.recipient) for e in events if e.type == "dropped"] == [("reply", "chat:ann")]


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("list_agents", {}, "Agents you can call:\n- beta: Fails"),
        (
            "ask_agent",
            {"agent": "bta", "text": "hi"},
            "Refused: There is no agent named 'bta'. Did you mean 'beta'?",
        ),
        ("ask_agent", {"agent": "beta"}, "Refused: ask_agent needs the argument 'text'"),
        ("ask_agent", {"agent": "gamma", "text": "hi"}, "Refused: alpha may not call gamma"),
        ("ask_agent", {"agent": "beta", "text": "hi"}, "beta failed (agent_error)."),
        ("rm", {}, "Refused: There is no tool named 'rm'"),
    ],
)
async def test_a_tool_says_why_in_ordinary_text(mesh, name, arguments, told):
    script(mesh, "alpha", lambda turn: turn.tools.call(name, arguments), may_call=["beta"])
    script(mesh, "beta", RuntimeError("HTTP 401"), description="Fails")
    script(mesh, "gamma", "hi")
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text.startswith(told)


async def test_stopping_a_chain_stops_what_its_posts_began(mesh):
    async def post_and_wait(turn):
        await turn.tools.call("post", {"to": "chat:ann", "text": "@beta archive this"})
        await Gate()(turn)

    script(mesh, "alpha", post_and_wait, may_post=["chat:ann"])
    beta = script(mesh, "beta", gate := Gate())
    mesh.add("chat", TestChannel())
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
        await mesh.stop(chain)
        assert (await mesh.result(beta[0].chain, timeout=30)).reason == "cancelled"


async def test_one_agents_token_reaches_no_other_model(mesh):
    async def ask(turn):
        return await turn.tools.call("ask_agent", {"agent": "beta", "text": f"mine is {turn.tools.token}."})

    script(mesh, "alpha", ask)
    beta = script(mesh, "beta", lambda turn: f"and mine is {turn.tools.token}.")
    async with mesh:
        assert (await mesh.ask("alpha", "go")).text == "and mine is ***."
    assert "mine is ***." in beta[0].prompt
