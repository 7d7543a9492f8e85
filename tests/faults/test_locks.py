"""The lock on a session, when the link of the node that holds it is slow, silent or made anew."""

import json

import anyio
import pytest
from anyio import to_thread

from agentmesh import Mesh
from agentmesh.bus.mail.mailboxes import Owner
from tests.faults.plan import lock_term
from tests.faults.relay import Relay
from tests.scripted import Gate, script
from tests.servers import Server
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

TERM = lock_term(cluster=False)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
async def relay(server):
    relay = Relay()
    await relay.forward_to(server.port)
    yield relay
    relay.close()


@pytest.fixture
def far(relay):
    return Mesh(nats=relay.urls[0], shutdown_grace=0)


@pytest.fixture
def near(server):
    return Mesh(nats=server.url, shutdown_grace=0)


async def knows_of_its_replica(mesh):
    await until(mesh._node.agents["alpha"].reader.is_shared)


async def test_a_slow_link_does_not_cut_a_turn_off(relay, far, near):
    script(far, "alpha", gate := Gate("far"))
    script(near, "alpha", "near")
    async with far:
        chain = await far.send("alpha", "hi")
        await gate.reached()
        async with near:
            await knows_of_its_replica(far)
            relay.latency = 0.3
            await anyio.sleep(2 * TERM)
            relay.latency = 0
            gate.open()
            assert (await near.result(chain)).text == "far"
    assert (gate.entered, gate.cancelled) == (1, 0)


async def test_a_redelivered_bell_takes_no_lock_from_a_node_at_work(far, near):
    script(far, "alpha", gate := Gate("far"))
    turns = script(near, "alpha", "near")
    async with far:
        chain = await far.send("alpha", "hi")
        await gate.reached()
        async with near:
            [lock] = far._node.agents["alpha"].reader._locks.values()
            bell, replica = lock._bell, near._node.agents["alpha"].reader

            async def ring_until_the_replica_has_heard():
                await replica._bells.hand_back(bell)
                return replica._known or turns

            await until(ring_until_the_replica_has_heard)
            gate.open()
            assert (await near.result(chain)).text == "far"
            assert (await near.ask("alpha", "again", timeout=30)).status == "completed"
    assert gate.cancelled == 0


async def test_a_node_that_is_cut_off_ends_its_turn_by_itself(relay, far, near):
    script(far, "alpha", gate := Gate("far"))
    script(near, "alpha", "near")
    async with far:
        chain = await far.send("alpha", "hi")
        await gate.reached()
        async with near:
            await knows_of_its_replica(far)
            relay.cut()
            await until(lambda: gate.cancelled)
            assert (await near.result(chain)).text == "near"
            relay.mend()


async def test_a_node_that_lost_its_lock_between_turns_starts_no_other(far, near, monkeypatch):
    turns = script(far, "alpha", first := Gate("far"), "far")
    script(near, "alpha", "near", last := Gate("near"))
    frozen, thawed = anyio.Event(), anyio.Event()
    async with far:
        chains = [await far.send("alpha", text) for text in ("one", "two", "three")]
        await first.reached()
        reader = far._node.agents["alpha"].reader
        [lock] = reader._locks.values()
        await until(lambda: lock.cursor.want == 3)
        mailboxes = far._services.bus.mailboxes
        read_next = mailboxes.next

        async def freeze_while_reading(mailbox, after):
            if not frozen.is_set():
                monkeypatch.setattr(lock, "beat", lambda **_: anyio.sleep_forever())
                monkeypatch.setattr(reader, "_receive", lambda *_: None)
                monkeypatch.setattr(reader, "_speak_up", lambda *_: None)
                frozen.set()
                await thawed.wait()
            return await read_next(mailbox, after)

        monkeypatch.setattr(mailboxes, "next", freeze_while_reading)
        first.open()
        await frozen.wait()
        async with near:
            await last.reached()
            await near._services.bus.mailboxes.trim(Owner("agent", "alpha"), 2)
            thawed.set()
            await until(lambda: not reader._locks)
            last.open()
            assert [(await near.result(chain)).text for chain in chains] == ["far", "near", "near"]
    assert [turn.text for turn in turns] == ["one"]


async def test_a_replicas_pull_ends_before_its_locks_do(far, near):
    """Or the server would hand the locks of a node that fell silent to that same node."""
    script(far, "alpha", "far")
    script(near, "alpha", "near")
    pulls = []
    async with far, near:
        await knows_of_its_replica(far)
        await knows_of_its_replica(near)
        async with near._services.bus.wire.subscription("$JS.API.CONSUMER.MSG.NEXT.>", pulls.append):
            far._node.agents["alpha"].reader._bells.pull_again()
            await until(lambda: pulls)
    assert json.loads(pulls[0].data)["expires"] < TERM * 10**9


async def test_a_write_that_died_with_the_server_is_made_again_on_reconnecting(server, near, monkeypatch):
    """Not only after its timeout, by when a replica would have run the finished turn again."""
    monkeypatch.setattr("agentmesh.bus.nats.streams._TIMEOUT", 3600)
    script(near, "alpha", gate := Gate())
    async with near:
        chain = await near.send("alpha", "hi")
        await gate.reached()
        server.freeze()
        gate.open()
        await until(lambda: all(turn.ended for turn in near._node.agents["alpha"].turns.values()))
        await to_thread.run_sync(server.restart)
        assert (await near.result(chain, timeout=30)).text == "done"
    assert gate.entered == 1
