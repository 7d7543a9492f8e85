"""Mail that is done goes, whatever still waits before it."""

import pytest

from agentmesh import connect
from agentmesh.node import inspection, trimming
from agentmesh.node.trimming import Trimmer
from tests.bus.mail.costs import no_janitor, requests_of
from tests.bus.mail.test_absent_users import Visited
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


async def trim_to(mesh, trimmer, count):
    async def trimmed():
        await trimmer.round()
        return (await mesh._services.bus.room()).messages == count

    await until(trimmed)


@pytest.mark.slow
async def test_one_who_never_returns_holds_up_no_trimming(on_each_server, server, mesh_name):
    script(mesh := on_each_server(), "alpha", echo)
    mesh.add("chat", channel := Visited(), agent="alpha")
    channel.here = {str(peer) for peer in range(301)}
    with no_janitor():
        async with mesh:
            trimmer = Trimmer(mesh._services.bus.mailboxes)
            for text in ("first", "second"):
                await mesh.result(await channel.say(text, "absent"))
            for peer in range(300):
                await channel.say("hi", peer)
            await channel.wait_for(count=300)
            await trim_to(mesh, trimmer, 2)
            async with connect(nats=server.url, name=mesh_name) as client:
                with requests_of(client) as requests:
                    status = await client.status()
            assert len(requests) <= 10
            assert [connector.waiting for connector in status.connectors] == [0, 2]
            channel.here.add("absent")
            channel._inbox.wake()
            late = await channel.wait_for(lambda message: message.origin.peer == "absent", count=2)
    assert ([message.text for message in late], len(channel.sent)) == (["first", "second"], 302)


async def test_a_round_that_is_out_of_time_ends_and_the_next_goes_on(mesh, monkeypatch):
    monkeypatch.setattr(trimming, "_TIME_FOR_MAILBOXES", -1)
    script(mesh, "alpha", echo)
    mesh.add("chat", channel := Visited(), agent="alpha")
    channel.here = set("012")
    with no_janitor():
        async with mesh:
            bus, left = mesh._services.bus, []
            for peer in ("absent", *channel.here):
                await mesh.result(await channel.say("hi", peer))
            await channel.wait_for(count=3)
            trimmer = Trimmer(bus.mailboxes)

            async def trimmed():
                await trimmer.round()
                left.append(len(await bus.mailboxes.stored_counts("channel.>")))
                return left[-1] == 1

            await until(trimmed)
    assert set(left) == {4, 3, 2, 1}


async def test_a_start_counts_the_mail_in_few_requests(mesh):
    script(mesh, "alpha", echo)
    with no_janitor():
        async with mesh:
            bus = mesh._services.bus
            for _ in range(300):
                await bus.streams.put(bus.layout.mail.subject("agent.absent.session"), b"{}")
            with requests_of(mesh) as requests:
                assert await inspection._count_unreadable_mail(bus) == 0
    assert len(requests) < 30


@pytest.mark.slow
async def test_among_many_who_are_absent_only_the_chats_that_changed_are_looked_at(
    on_each_server, server, mesh_name, no_timed_tries
):
    script(mesh := on_each_server(), "alpha", echo)
    mesh.add("chat", channel := Visited(), agent="alpha")
    with no_janitor():
        async with mesh, connect(nats=server.url, name=mesh_name) as client:
            trimmer = Trimmer(client._services.bus.mailboxes)
            for peer in range(100):
                await channel.say("hi", peer)
            await until(lambda: len(mesh._node.channels["chat"].reader._bells._parked) == 100)
            await trim_to(mesh, trimmer, 100)
            await trimmer.round()
            channel.here.add("50")
            channel._inbox.wake(50)
            await channel.wait_for()
            await until(lambda: not mesh._node.channels["chat"].reader._locks)
            with requests_of(client) as requests:
                await trimmer.round()
            assert ((await mesh._services.bus.room()).messages, len(requests) <= 15) == (99, True)


async def test_a_session_that_is_never_empty_is_trimmed_and_keeps_its_bell(on_each_server):
    first, second = on_each_server(), on_each_server()
    opening = Gate("0")
    script(first, "alpha", opening, *[echo] * 7, gate := Gate())
    turns = script(second, "alpha", echo)
    with no_janitor():
        async with first:
            chains = [await first.send("alpha", str(n)) for n in range(10)]
            await opening.reached()
            [lock] = first._node.agents["alpha"].reader._locks.values()
            await until(lambda: lock.cursor.want == 10)
            opening.open()
            await gate.reached()
            await trim_to(first, Trimmer(first._services.bus.mailboxes), 3)
        async with second:
            assert [(await second.result(chain, timeout=30)).text for chain in chains] == list("0123456789")
    assert [turn.text for turn in turns] == ["8", "9"]


@pytest.mark.slow
async def test_what_expired_for_an_absent_agent_goes_though_newer_mail_waits(on_each_server, monkeypatch):
    script(absent := on_each_server(), "alpha", echo)
    async with absent:
        pass
    async with on_each_server() as mesh:
        with monkeypatch.context() as past:
            past.setattr("time.time", lambda: 10**9)
            old = await mesh.send("alpha", "old")
        await mesh.send("alpha", "new")
        assert (await mesh.result(old)).reason == "expired"
        await trim_to(mesh, Trimmer(mesh._services.bus.mailboxes), 1)
