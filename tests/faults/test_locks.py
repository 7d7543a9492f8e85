"""The lock on a session, when the link of the node that holds it is slow, silent or made anew."""

import anyio
import pytest

from agentmesh import Mesh
from tests.faults.plan import lock_term
from tests.faults.relay import Relay
from tests.runtime.agents import Gate, script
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
