"""Old cursors go, and no session can tell."""

import attrs
import pytest

from agentmesh import Refused
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.node.forgetting import Forgetter
from agentmesh.node.trimming import Trimmer
from agentmesh.testing import TestChannel
from tests.bus.mail.costs import no_janitor
from tests.bus.mail.test_trimming import trim_to
from tests.scripted import echo, script
from tests.stored.scene import count_turns
from tests.waiting import until

pytestmark = pytest.mark.anyio

KEY = "agent:alpha:api:direct:local"
MAILBOX = agent_mailbox("alpha", KEY)


@pytest.fixture(autouse=True)
def by_hand(monkeypatch):
    """The tests do the janitor's work, and no node relies on an earlier reading."""
    monkeypatch.setattr("agentmesh.bus.mail.forgotten.TRUSTED_FOR", -1)
    monkeypatch.setattr("agentmesh.node.forgetting.TRUSTED_FOR", -1)
    with no_janitor():
        yield


async def cursors(mesh):
    return len([mailbox async for mailbox, _ in mesh._services.bus.mailboxes.cursors.items()])


async def sweep(mesh, retention=0):
    """One pass. Returns how many cursors are left."""
    forgetter = Forgetter(mesh._services.bus, retention)
    while not await forgetter.round() and forgetter._position:
        pass
    return await cursors(mesh)


async def forget(mesh, retention=0):
    await trim_to(mesh, Trimmer(mesh._services.bus.mailboxes), 0)
    return await sweep(mesh, retention)


async def say(mesh, text="turn"):
    result = await mesh.ask("alpha", text, timeout=30)
    # The session is stored, and its silence begins, a moment after the answer.
    await until(lambda: not mesh._node.agents["alpha"].reader._locks)
    return result.text


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"idle_reset": 0.001}], ids=["plain", "idle"])
async def test_one_off_sessions_leave_no_cursors(on_each_server, options):
    script(mesh := on_each_server(), "alpha", echo, **options)
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    async with mesh:
        for peer in range(480):
            await mesh.ask("alpha", "hi", peer=peer)
        for peer in range(20):
            await channel.say("hi", peer)
        await channel.wait_for(count=20)
        assert await forget(mesh, retention=3600) == 520
        assert await sweep(mesh) == 0
        await channel.say("again", 0)
        assert (await channel.wait_for(count=21))[-1].text == "again"


async def test_a_forgotten_session_goes_on_with_its_key_and_its_memory(on_each_server):
    turns = script(mesh := on_each_server(), "alpha", count_turns)
    async with mesh:
        for count in (1, 2, 3):
            assert (await say(mesh), await forget(mesh)) == (f"turn {count}", 0)
    assert [(turn.session_key, turn.attempt) for turn in turns] == [(KEY, 1)] * 3


@pytest.mark.parametrize("order", ["reset forget", "reset say forget", "forget reset", "forget reset forget"])
async def test_a_reset_holds_whenever_the_sweep_comes(on_each_server, order):
    turns = script(mesh := on_each_server(), "alpha", count_turns)
    steps = {"reset": lambda mesh: mesh.reset(), "say": say, "forget": forget}
    async with mesh:
        await say(mesh)
        for step in order.split():
            await steps[step](mesh)
        assert await say(mesh) == f"turn {1 + order.count('say')}"
    assert turns[-1].session_key == f"{KEY}:new:1"


@pytest.mark.parametrize("options", [{"mode": "run"}, {"idle_reset": 1e-6}], ids=["run", "idle"])
async def test_a_session_that_was_over_never_gets_an_old_key_again(on_each_server, options):
    turns = script(mesh := on_each_server(), "alpha", count_turns, **options)
    async with mesh:
        for count in (1, 3, 1):
            assert [await say(mesh) for _ in range(count)] == ["turn 1"] * count
            assert await forget(mesh) == 0
        bus = mesh._services.bus
        assert not await bus.streams.next(bus.layout.state, bus.layout.state.subject("value.>"), 0)
    later = script(mesh := on_each_server(), "alpha", count_turns)
    async with mesh:
        assert [await say(mesh), await forget(mesh), await say(mesh)] == ["turn 1", 1, "turn 2"]
    assert len({turn.session_key for turn in (*turns, *later)}) == 6


async def test_an_idle_reset_that_is_longer_than_retention_keeps_its_session(on_each_server):
    script(mesh := on_each_server(), "alpha", count_turns, idle_reset="30d")
    async with mesh:
        assert [await say(mesh), await forget(mesh), await say(mesh)] == ["turn 1", 1, "turn 2"]


@pytest.mark.parametrize("options", [{"mode": "run"}, {"idle_reset": "1m"}], ids=["run", "idle"])
async def test_an_option_that_is_set_after_the_sweep_still_starts_afresh(on_each_server, options):
    script(mesh := on_each_server(), "alpha", count_turns)
    async with mesh:
        assert [await say(mesh), await forget(mesh)] == ["turn 1", 0]
    turns = script(mesh := on_each_server(), "alpha", count_turns, **options)
    async with mesh:
        assert [await say(mesh), await forget(mesh)] == ["turn 1", 1]
    assert turns[0].session_key == f"{KEY}:new:1"


async def test_a_topic_is_not_forgotten(on_each_server):
    script(mesh := on_each_server(), "alpha", count_turns, topic_reset=True)
    async with mesh:
        await say(mesh, "Explain quicksort partitioning")
        await forget(mesh)
        assert (await say(mesh, "Elephants migrate across savannas")).endswith(" 1")


async def test_a_cursor_of_the_last_release_is_kept_until_its_next_turn(on_each_server):
    script(mesh := on_each_server(), "alpha", count_turns)
    async with mesh:
        await say(mesh)
        await trim_to(mesh, Trimmer(mailboxes := mesh._services.bus.mailboxes), 0)
        cursor = await mailboxes.cursors.get(MAILBOX)
        await mailboxes.cursors.put(
            MAILBOX, attrs.evolve(cursor, session=attrs.evolve(cursor.session, lasts=False))
        )
        assert [await forget(mesh), await say(mesh), await forget(mesh)] == [1, "turn 2", 0]


async def test_a_cursor_stays_while_its_mail_is_stored(on_each_server):
    script(mesh := on_each_server(), "alpha", echo)
    async with mesh:
        await say(mesh)
        assert await sweep(mesh) == 1


async def test_a_reset_that_comes_in_the_middle_of_the_sweep_is_kept(on_each_server, monkeypatch):
    script(mesh := on_each_server(), "alpha", count_turns)
    async with mesh:
        await say(mesh)
        table = mesh._services.bus.mailboxes.cursors
        remove = table.remove

        async def reset_first(revision):
            await mesh.reset()
            return await remove(revision)

        monkeypatch.setattr(table, "remove", reset_first)
        assert [await forget(mesh), await say(mesh)] == [1, "turn 1"]


async def test_no_cursor_goes_while_a_node_may_trust_an_older_reading(on_each_server, monkeypatch):
    monkeypatch.setattr("agentmesh.node.forgetting.TRUSTED_FOR", 3600)
    script(mesh := on_each_server(), "alpha", echo, mode="run")
    async with mesh:
        await say(mesh)
        assert await forget(mesh) == 1


async def test_what_is_kept_for_good_counts_towards_max_storage(make_mesh, monkeypatch):
    monkeypatch.setattr("agentmesh.chains.admission._REMEASURE_AFTER", -1)
    script(mesh := make_mesh(max_storage="100KB"), "alpha", lambda turn: turn.memory.put("k", "x" * 200_000))
    async with mesh:
        await say(mesh)
        with pytest.raises(Refused, match="max_storage"):
            await say(mesh)


async def test_retention_can_be_shortened_below_the_servers_window_for_repeats(on_each_server):
    for retention, kept in [("1d", 86400 + 3600), ("1m", 360), ("1s", 21)]:
        async with on_each_server(retention=retention) as mesh:
            bus = mesh._services.bus
            info = await bus.streams.api(f"STREAM.INFO.{bus.layout.chains.name}")
            assert info["config"]["max_age"] == kept * 10**9
