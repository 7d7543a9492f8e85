"""Finding a chain that has only its request, and no record."""

import pytest

from agentmesh import UsageError, connect
from agentmesh.node import salvage
from tests.bus.mail.costs import requests_of
from tests.scripted import Gate, echo, script

pytestmark = pytest.mark.anyio


async def with_absent_agent(on_each_server):
    script(mesh := on_each_server(), "alpha", echo)
    async with mesh:
        pass


async def leave_waiting(client, peer):
    return (await client.ask("alpha", f"for {peer}", peer=peer, timeout=0)).chain


@pytest.mark.slow
async def test_an_unknown_chain_costs_the_same_however_much_mail_waits(on_each_server, server, mesh_name):
    await with_absent_agent(on_each_server)
    costs = []
    async with connect(nats=server.url, name=mesh_name) as client:
        for peers in (range(100), range(100, 1000)):
            for peer in peers:
                await leave_waiting(client, peer)
            for call in (client.stop, client.result):
                with requests_of(client) as requests, pytest.raises(UsageError, match="no chain"):
                    await call("0123456789abcdef" * 2)
                costs.append(len(requests))
    assert costs[2] <= 2 * costs[0] and costs[3] <= 2 * costs[1]


@pytest.mark.parametrize("batch", [2, 10_000])
async def test_another_process_can_stop_or_await_a_chain_that_has_no_record(
    on_each_server, server, mesh_name, monkeypatch, batch
):
    monkeypatch.setattr("agentmesh.bus.mail.search._HEADERS_AT_ONCE", batch)
    turns = script(mesh := on_each_server(), "alpha", gate := Gate(), concurrency=1)
    async with mesh, connect(nats=server.url, name=mesh_name) as other:
        chains = [await leave_waiting(mesh, "ann") for _ in range(6)]
        assert (await other.result(chains[5], timeout=0)).status == "timeout"
        for unknown in ("nothing", "", "a.b >", chains[0][:24] + "0" * 8):
            with pytest.raises(UsageError, match="no chain"):
                await other.stop(unknown)
        assert await other.stop(chains[4]) == 1
        gate.open()
        statuses = [(await other.result(chain)).status for chain in chains]
    assert (statuses, len(turns)) == (["completed"] * 4 + ["stopped", "completed"], 5)


async def test_a_request_that_was_saved_from_a_damaged_stream_is_found(
    on_each_server, server, mesh_name, tmp_path
):
    await with_absent_agent(on_each_server)
    async with connect(nats=server.url, name=mesh_name) as client:
        chains = [await leave_waiting(client, peer) for peer in range(3)]
        bus = client._services.bus
        await salvage.rewrite(bus, bus.layout.mail, tmp_path / "copy")
        assert await client.stop(chains[1]) == 1
