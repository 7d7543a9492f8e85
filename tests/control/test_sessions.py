import anyio
import pytest

from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script

pytestmark = pytest.mark.anyio

KEY = "agent:alpha:api:direct:local"


async def count_turns(turn):
    count = (await turn.memory.get("count") or 0) + 1
    await turn.memory.put("count", count)
    return str(count)


async def test_a_session_takes_one_turn_at_a_time_in_order_while_others_go_on(mesh):
    gate = Gate()
    turns = script(mesh, "alpha", lambda turn: gate(turn) if turn.text == "0" else turn.text)
    async with mesh:
        chains = [await mesh.send("alpha", str(n)) for n in range(20)]
        assert (await mesh.ask("alpha", "bob's", peer="bob")).text == "bob's"
        assert len(turns) == 2
        gate.open()
        assert [(await mesh.result(chain)).text for chain in chains] == ["done", *map(str, range(1, 20))]
    assert [turn.text for turn in turns if turn.origin.peer == "local"] == list(map(str, range(20)))


async def test_a_backlog_takes_turns_with_other_sessions_for_the_only_slot(mesh):
    gate = Gate()
    turns = script(mesh, "alpha", gate, echo, concurrency=1)
    async with mesh:
        chains = [await mesh.send("alpha", "ann's", peer="ann") for _ in range(100)]
        bobs = await mesh.send("alpha", "bob's", peer="bob")
        gate.open()
        await mesh.result(bobs)
        await mesh.result(chains[-1])
    assert [turn.text for turn in turns].index("bob's") < 50


async def test_identities_join_one_persons_ids(make_mesh):
    mesh = make_mesh(session="per-peer", identities={"ann": ["testchannel:42", "api:a"]})
    script(mesh, "alpha", count_turns)
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    async with mesh:
        await mesh.result(await channel.say("hi", peer=42))
        assert [(await mesh.ask("alpha", "hi", peer=peer)).text for peer in ("a", "ann")] == ["2", "1"]


async def test_a_reset_starts_afresh_and_the_earlier_session_is_listed(mesh):
    script(mesh, "alpha", count_turns)
    async with mesh:
        assert await mesh.reset() == 0
        counts = [(await mesh.ask("alpha", "hi")).text for _ in range(2)]
        await mesh.ask("alpha", "hi", peer="bob")
        assert await mesh.reset() == 1
        counts += [(await mesh.ask("alpha", "hi")).text for _ in range(2)]
        assert await mesh.reset(key=f"{KEY}:new:1") == 1
        counts += [(await mesh.ask("alpha", "hi", peer=peer)).text for peer in ("local", "bob")]
        listed = {session.key: (session.turns, session.ended_by) for session in await mesh.sessions("alpha")}
    assert counts == ["1", "2", "1", "2", "1", "2"]
    assert (listed[KEY], listed[f"{KEY}:new:1"], listed[f"{KEY}:new:2"]) == (
        (2, "reset"),
        (2, "reset"),
        (1, None),
    )


async def test_new_resets_every_agent_of_the_chat_after_the_messages_before_it(mesh):
    alpha = script(mesh, "alpha", gate := Gate())
    beta = script(mesh, "beta", "hi")
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    async with mesh:
        chains = [await channel.say(text) for text in ("@beta hi", "one", "two", "/new", "three", "@beta hi")]
        gate.open()
        for chain in filter(None, chains):
            await mesh.result(chain)
    assert [turn.session_key.endswith(":new:1") for turn in (*alpha, *beta)] == [
        False,
        False,
        True,
        False,
        True,
    ]


async def test_run_mode_gives_each_turn_a_new_session(mesh):
    turns = script(mesh, "alpha", count_turns, mode="run")
    async with mesh:
        assert [(await mesh.ask("alpha", "hi")).text for _ in range(3)] == ["1"] * 3
    assert len({turn.session_key for turn in turns}) == 3


@pytest.mark.parametrize(("idle_reset", "count"), [("1h", "2"), (0.05, "1")])
async def test_silence_starts_afresh_once_it_is_long_enough(mesh, idle_reset, count):
    script(mesh, "alpha", count_turns, idle_reset=idle_reset)
    async with mesh:
        await mesh.ask("alpha", "hi")
        while not await mesh.sessions():
            pass
        await anyio.sleep(0.1)  # The silence itself.
        assert (await mesh.ask("alpha", "hi")).text == count


async def test_a_new_topic_starts_afresh_and_a_short_message_never_does(mesh):
    script(mesh, "alpha", count_turns, topic_reset=True)
    texts = ["介绍一下快速排序", "继续", "快速排序的最坏情况是什么", "yes", "今天天气怎么样"]
    async with mesh:
        assert [(await mesh.ask("alpha", text)).text for text in texts] == ["1", "2", "3", "4", "1"]


async def test_a_result_is_no_new_topic(mesh):
    alpha = script(mesh, "alpha", "@beta go", "done", topic_reset=True)
    script(mesh, "beta", "Completely different words about elephants")
    async with mesh:
        await mesh.ask("alpha", "Explain quicksort partitioning")
    assert [turn.session_key for turn in alpha] == [KEY, KEY]


async def test_a_plain_function_reaches_its_memory_without_await(mesh):
    @mesh.agent("alpha")
    def alpha(turn):
        last = turn.memory.get("last")
        turn.memory.put("last", turn.text)
        return last

    async with mesh:
        assert [(await mesh.ask("alpha", text)).text for text in "ab"] == ["", "a"]


@pytest.mark.parametrize("first_expires", [False, True])
async def test_memory_gives_the_last_value_whichever_of_them_expires(mesh, first_expires):
    @mesh.agent("keeper")
    async def keeper(turn):
        await turn.memory.put("k", "old", expires=first_expires)
        await turn.memory.put("k", "new", expires=not first_expires)
        return await turn.memory.get("k")

    async with mesh:
        assert (await mesh.ask("keeper", "go")).text == "new"
