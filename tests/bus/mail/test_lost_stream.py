"""The mail stream is lost, and the cursors that count in it are not."""

from contextlib import suppress

import nats
import pytest
from anyio import to_thread

from agentmesh.bus.nats.streams import NoStream
from agentmesh.node import lost_mail
from agentmesh.testing import TestChannel
from tests.scripted import Gate, echo, script
from tests.servers import Cluster
from tests.stored.scene import count_turns
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def admin(server, mesh_name):
    """JetStream as its operator sees it."""
    async with await nats.connect(server.url) as client:
        manager = client.jsm(timeout=30)
        manager.mail = f"agentmesh_{mesh_name}_mail"
        yield manager


async def delete_mail(mesh):
    bus = mesh._services.bus
    await bus.streams.api(f"STREAM.DELETE.{bus.layout.mail.name}")


def counting(mesh):
    script(mesh, "alpha", count_turns)
    mesh.add("chat", channel := TestChannel(), agent="alpha")
    return mesh, channel


async def talk(mesh, channel):
    """The answers to an `ask` and to a chat, which both count their session's turns."""
    shown = len(channel.sent)
    await channel.say("chat")
    answer = await mesh.ask("alpha", "ask", timeout=30)
    return answer.text, (await channel.wait_for(count=shown + 1, timeout=30))[-1].text


async def settled(mesh):
    async def nothing_waits():
        return not await mesh._services.bus.mailboxes.waiting_by_owner()

    await until(nothing_waits)


async def restored(mesh):
    async def is_back():
        with suppress(NoStream):
            return await mesh._services.bus.mailboxes.backlogs()

    await until(is_back)


async def test_new_messages_run_after_the_stream_was_deleted_in_a_stopped_mesh(on_each_server, admin):
    for round in (1, 2, 3):
        mesh, channel = counting(on_each_server())
        async with mesh:
            assert await talk(mesh, channel) == (f"ask {round}", f"chat {round}")
        await admin.delete_stream(admin.mail)


async def test_new_messages_run_after_the_stream_was_deleted_under_two_running_nodes(on_each_server):
    mesh, channel = counting(on_each_server())
    script(replica := on_each_server(), "alpha", count_turns)
    async with mesh, replica:
        assert await talk(mesh, channel) == ("ask 1", "chat 1")
        await settled(mesh)
        await delete_mail(mesh)
        await restored(mesh)
        assert await talk(mesh, channel) == ("ask 2", "chat 2")


async def test_a_turn_that_runs_while_the_stream_is_deleted_ends_and_its_session_goes_on(on_each_server):
    turns = script(mesh := on_each_server(), "alpha", gate := Gate(), echo)
    async with mesh:
        first = await mesh.send("alpha", "one")
        await gate.reached()
        await delete_mail(mesh)
        await restored(mesh)
        second = await mesh.send("alpha", "two")
        [lock] = mesh._node.agents["alpha"].reader._locks.values()
        await until(lambda: lock.cursor.bell > 1)
        gate.open()
        assert [(await mesh.result(chain, timeout=30)).text for chain in (first, second)] == ["done", "two"]
    assert [turn.attempt for turn in turns] == [1, 1]


async def test_running_turns_that_a_status_has_no_room_for_are_spared_too(mesh, monkeypatch):
    for module in ("agentmesh.bus.roll_call", "agentmesh.node.node"):
        monkeypatch.setattr(f"{module}.TURNS_IN_STATUS", 2)
    monkeypatch.setattr(lost_mail, "TIME_TO_PUBLISH", 0)
    turns = script(mesh, "alpha", gate := Gate(), concurrency=5)
    async with mesh:
        chains = [await mesh.send("alpha", "work", peer=peer, id=peer) for peer in "abcde"]
        await until(lambda: len(turns) == 5)
        await delete_mail(mesh)
        await restored(mesh)
        failed, spared = await lost_mail.fail_lost_turns(mesh._services.engine, chains_are_whole=True)
        assert (failed, spared) == (0, {turn.id for turn in turns})
        gate.open()
        assert [(await mesh.result(chain, timeout=30)).text for chain in chains] == ["done"] * 5


async def test_attempts_at_a_lost_message_and_a_pending_reset_fall_as_they_should(on_each_server, admin):
    script(mesh := on_each_server(), "alpha", "hi", gate := Gate())
    async with mesh:
        await mesh.ask("alpha", "one")
        await mesh.send("alpha", "cut off")
        await gate.reached()
        await mesh.reset()
    await admin.delete_stream(admin.mail)
    turns = script(mesh := on_each_server(), "alpha", echo)
    async with mesh:
        await mesh.ask("alpha", "two", timeout=30)
    assert [(turn.text, turn.attempt, turn.session_key[-6:]) for turn in turns] == [("two", 1, ":new:1")]


async def test_a_stream_that_went_back_takes_the_cursors_with_it(on_each_server, admin):
    mesh, channel = counting(on_each_server())
    async with mesh:
        await talk(mesh, channel)
        await talk(mesh, channel)
    config = (await admin.stream_info(admin.mail)).config
    await admin.delete_stream(admin.mail)
    await admin.add_stream(name=admin.mail, subjects=config.subjects)
    mesh, channel = counting(on_each_server())
    async with mesh:
        assert await talk(mesh, channel) == ("ask 3", "chat 3")


async def test_a_new_stream_keeps_its_place_through_a_kill_of_the_server(on_each_server, admin, server):
    mesh, channel = counting(on_each_server())
    async with mesh:
        await talk(mesh, channel)
    await admin.delete_stream(admin.mail)
    async with counting(on_each_server())[0]:
        pass
    await to_thread.run_sync(server.restart)
    mesh, channel = counting(on_each_server())
    async with mesh:
        assert await talk(mesh, channel) == ("ask 2", "chat 2")


@pytest.mark.slow
async def test_a_cluster_makes_the_stream_anew_and_finds_what_waits_in_it(make_mesh, tmp_path):
    with Cluster(tmp_path) as cluster:
        mesh, channel = counting(make_mesh(nats=cluster.settings()))
        script(mesh, "slow", Gate())
        async with mesh:
            assert await talk(mesh, channel) == ("ask 1", "chat 1")
            await settled(mesh)
            await delete_mail(mesh)
            await restored(mesh)
            assert await talk(mesh, channel) == ("ask 2", "chat 2")
            assert await mesh.stop((await mesh.ask("slow", "hi", timeout=0)).chain) == 1
