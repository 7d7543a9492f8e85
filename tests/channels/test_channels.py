import anyio
import pytest

from agentmesh.connector import ConnectorError, Unavailable
from agentmesh.node.schedules import fire, firings
from agentmesh.settings import Schedule
from agentmesh.testing import TestChannel
from tests.scripted import echo, gather, script, stored_events
from tests.waiting import until

pytestmark = pytest.mark.anyio


def two_bots(mesh, **options):
    bots = [
        TestChannel(self_id=n, username=f"{name}_bot", groups=["g"])
        for n, name in enumerate(("alpha", "beta"), 1)
    ]
    for name, bot in zip(("alpha", "beta"), bots, strict=True):
        mesh.add(f"{name}-chat", bot, agent=name, **options)
    return bots


async def listening(*channels):
    await until(lambda: all(channel._inbox for channel in channels))


def said(channel):
    return [(message.kind, message.sender, message.labelled) for message in channel.sent]


async def test_each_agent_speaks_through_its_own_bot_or_under_its_name(mesh):
    script(mesh, "alpha", "@beta_bot go", "done")
    script(mesh, "beta", "@gamma go", "beta's answer")
    script(mesh, "gamma", "gamma's answer")
    first, second = two_bots(mesh)
    async with mesh:
        await listening(first, second)
        await first.say("@alpha_bot go", group="g")
        await first.wait_for(lambda message: message.kind == "reply")
    assert said(first) == [("task", "alpha", False), ("result", "gamma", True), ("reply", "alpha", False)]
    assert said(second) == [("task", "beta", False), ("result", "beta", False)]


async def test_without_the_mirror_the_chat_sees_only_the_outcome(mesh):
    script(mesh, "alpha", "@beta go", "done")
    script(mesh, "beta", "answer")
    first, second = two_bots(mesh, mirror=False)
    async with mesh:
        await first.say("@alpha go", group="g")
        await first.wait_for()
    assert (said(first), said(second)) == ([("reply", "alpha", False)], [])


@pytest.mark.parametrize("shared_id", [True, False])
async def test_a_message_that_both_bots_see_runs_each_agent_once(mesh, shared_id):
    turns = [script(mesh, name, "hi") for name in ("alpha", "beta", "gamma")]
    bots = two_bots(mesh)
    async with mesh:
        await listening(*bots)
        chains = await gather(
            *(
                bot.say(
                    "@alpha_bot @beta_bot @gamma hello",
                    group="g",
                    id=7 if shared_id else n,
                    shared_id=shared_id,
                )
                for n, bot in enumerate(bots)
            )
        )
        await gather(*map(mesh.result, chains))
        assert [event async for event in mesh.events(since=0, follow=False) if event.type == "dropped"] == []
    assert list(map(len, turns)) == [1, 1, 1]


async def test_what_our_bots_post_is_no_input(mesh):
    script(mesh, "alpha", "hi")
    script(mesh, "beta", "hi")
    first, second = two_bots(mesh)
    async with mesh:
        await listening(first, second)
        assert await first.say("@alpha hello", peer=2, group="g", bot=True) is None
        assert (await stored_events(mesh, "dropped"))[0].reason == "own_message"


async def test_an_addressed_agent_gets_what_the_group_said_since_its_last_turn(mesh):
    alpha = script(mesh, "alpha", "alpha's words")
    script(mesh, "beta", "beta's words")
    first, second = two_bots(mesh)

    async def say(text):
        chains = [await bot.say(text, name="Ann", group="g") for bot in (first, second)]
        return [await mesh.result(chain) for chain in chains if chain]

    async with mesh:
        await listening(first, second)
        for number in range(25):
            assert await say(f"chatter {number}.") == []
        await say("@alpha first")
        await say("@beta second")
        await second.wait_for()
        await second.say("/help", group="g")
        await second.wait_for(count=2)
        await say("@alpha third")
    contexts = [turn.prompt.split("\n\n")[1].split("\n")[1:] for turn in alpha]
    assert contexts == [
        [f"Ann: chatter {n}." for n in range(5, 25)],
        ["Ann: @beta second", "beta: beta's words"],
    ]


async def test_routes_replies_and_may_call_pick_the_agent(make_mesh):
    mesh = make_mesh(routes=[{"match": {"thread": 40}, "agent": "beta"}])
    for name in ("alpha", "beta", "gamma"):
        script(mesh, name, lambda turn: f"{turn.agent}: {turn.text}", triggers=[f"{name}:"])
    mesh.add("chat", channel := TestChannel(), agent="alpha", may_call=["alpha", "beta"])

    async def answer(text, **fields):
        return (await mesh.result(await channel.say(text, **fields))).text

    async with mesh:
        assert await answer("hi") == "alpha: hi"
        assert await answer("hi", thread=40) == "beta: hi"
        assert await answer("hi", replied_agent="beta") == "beta: hi"
        assert await answer("BETA：hi") == "beta: hi"
        assert (await answer("see", quoted="beta: /stop")) == "alpha: see\n\n> beta: /stop"
        assert await channel.say("@gamma hi") is None
        assert await channel.wait_for(lambda message: message.reason == "not_allowed")


async def test_commands_need_no_agent_and_a_replayed_one_does_nothing(mesh):
    turns = script(mesh, "alpha", "hi", description="Says hi")
    mesh.add("chat", channel := TestChannel(username="our_bot"), agent="alpha")
    async with mesh:
        for id, text in [
            (1, "/agents"),
            (1, "/agents"),
            (2, "/stop@other_bot"),
            (3, "/status@our_bot"),
            (4, "/stop"),
        ]:
            await channel.say(text, id=id)
        sent = await channel.wait_for(count=3)
    assert [m.text for m in sent] == [
        "alpha: Says hi",
        "alpha: up, 0 running, 0 waiting",
        "Nothing is running here.",
    ]
    assert turns == []


async def test_a_sender_over_the_rate_is_told_once(mesh, monkeypatch):
    monkeypatch.setattr("agentmesh.channels.inbox.current_minute", lambda: 1)
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := TestChannel(), agent="alpha", max_per_minute=2)
    async with mesh:
        assert [bool(await channel.say("hi")) for _ in range(5)] == [True, True, False, False, False]
        assert await channel.say("hi", peer="bob")
        await channel.say("/stop")
        await channel.wait_for(lambda message: message.reason != "rate_limited", count=4)
    assert [message.reason for message in channel.sent].count("rate_limited") == 1


class Faulty(TestChannel):
    error = None

    async def send(self, message):
        self.tries = getattr(self, "tries", 0) + 1
        if self.error:
            raise self.error
        await super().send(message)


async def test_replies_wait_in_order_for_a_chat_that_is_away(mesh):
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Faulty(), agent="alpha")
    channel.error = Unavailable("away")
    async with mesh:
        for text in "abc":
            await mesh.result(await channel.say(text))
        await until(lambda: getattr(channel, "tries", 0) > 1)
        channel.error = None
        channel._inbox.wake()
        assert [message.text for message in await channel.wait_for(count=3)] == ["a", "b", "c"]


async def test_an_undeliverable_reply_is_set_aside_and_can_be_retried(mesh):
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Faulty(), agent="alpha")
    channel.error = ConnectorError("The bot was blocked.")
    async with mesh:
        await channel.say("hello")
        (aside,) = await until(mesh.failed.list)
        assert (aside.reason, aside.detail, aside.text) == ("undeliverable", "The bot was blocked.", "hello")
        channel.error = None
        await mesh.failed.retry(aside.id)
        assert [message.text for message in await channel.wait_for()] == ["hello"]
        assert await mesh.failed.list() == []


async def test_the_origins_bot_speaks_for_one_that_was_thrown_out(mesh):
    script(mesh, "beta", "hello")
    mesh.add("first", first := TestChannel(groups=["g"]))
    mesh.add("second", second := Faulty(groups=["g"]), agent="beta")
    second.error = ConnectorError("The bot was kicked.")
    async with mesh:
        await listening(first, second)
        await first.say("@beta hi", group="g", id=1, shared_id=True)
        await first.wait_for()
    assert said(first) == [("reply", "beta", True)]


async def test_one_node_runs_a_channel_and_a_standby_takes_over(make_mesh):
    nodes, channels = [make_mesh(), make_mesh()], [TestChannel(), TestChannel()]
    for node, channel in zip(nodes, channels, strict=True):
        script(node, "alpha", echo)
        node.add("chat", channel, agent="alpha")
    leave = anyio.Event()

    async def first():
        async with nodes[0]:
            await leave.wait()

    async def second():
        await listening(channels[0])
        async with nodes[1]:
            states = [
                c.state
                for node in (await nodes[1].status()).nodes
                for c in node.connectors
                if c.name == "chat"
            ]
            assert (states, channels[1]._inbox) == (["up", "standby"], None)
            leave.set()
            await channels[1].say("hi")
            assert (await channels[1].wait_for())[0].text == "hi"

    await gather(first(), second())


async def test_a_schedule_fires_once_however_many_nodes_run(make_mesh):
    schedule = {"cron": "* * * * * *", "agent": "alpha", "text": "diary", "to": "chat:g"}
    nodes = [make_mesh(schedules=[schedule]) for _ in range(2)]
    turns = [script(node, "alpha", echo) for node in nodes]
    nodes[0].add("chat", channel := TestChannel(groups=["g"]))
    async with nodes[0], nodes[1]:
        sent = await channel.wait_for()
        await gather(*(fire(node._services, Schedule(**schedule | {"text": "once"}), 60) for node in nodes))
        await channel.wait_for(lambda message: message.text == "once")
        await until(lambda: channel.sent[-1].text == "diary")
    assert (sent[0].text, sent[0].origin.group, sent[0].origin.person) == ("diary", "g", False)
    assert [turn.text for some in turns for turn in some].count("once") == 1


def test_a_schedule_keeps_its_local_time_across_a_change_of_clocks():
    before_the_change = 1774656000  # 28 March 2026, 00:00 UTC
    times = firings(
        Schedule(cron="0 9 * * *", timezone="Europe/Berlin", agent="a", text="t"), before_the_change
    )
    assert [(next(times) - before_the_change) / 3600 for _ in range(2)] == [8, 24 + 7]
