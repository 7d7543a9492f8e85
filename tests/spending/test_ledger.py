import itertools
import time
from unittest.mock import patch

import anyio
import pytest

from agentmesh import BusError, Mesh, UsageError
from agentmesh.bus.nats import bulk
from agentmesh.bus.records.table import Table
from agentmesh.node import salvage
from agentmesh.spending.ledger import Ledger
from agentmesh.spending.pages import DAY
from agentmesh.usage import Spent, UsageRow
from tests.bus.mail.costs import requests_of
from tests.servers import Server
from tests.spending.history import CENT, NEEDS, open_history
from tests.waiting import until

pytestmark = pytest.mark.anyio

NOON = 20_000 * DAY + DAY / 2  # 2024-10-04


@pytest.fixture
async def history(nats_url, mesh_name):
    async with open_history(nats_url, mesh_name) as history:
        yield history


async def spender(turn):
    await turn.spend(input_tokens=100, output_tokens=10, cost=0.1, model="small")
    return "done"


async def test_a_report_is_the_same_before_a_fold_after_it_and_once_the_events_are_gone(history):
    await history.add(
        {"time": NOON},
        {"time": NOON, "spent": {"small": Spent(input=5, cached=2, nanos=1), "local": Spent(input=7)}},
        {"time": NOON + DAY, "recipient": "beta", "peer": "bob", "spent": {}},
        {"time": NOON + DAY, "status": "cut_off", "spent": {"small": Spent(nanos=2)}},
        {"time": NOON + DAY, "type": "spent", "spent": {"small": Spent(output=3, nanos=4)}},
        {"time": NOON + DAY, "recipient": "never", "status": "cancelled", "duration": 0.0, "spent": {}},
    )
    known = {"input_tokens": 112, "output_tokens": 13, "cached_tokens": 2, "cost": 0.010000007}
    expected = {
        "agent": [UsageRow(key="alpha", **known, unknown_turns=1), UsageRow(key="beta", unknown_turns=1)],
        "peer": [UsageRow(key="ann", **known, unknown_turns=1), UsageRow(key="bob", unknown_turns=1)],
        "model": [
            UsageRow(key="small", **known | {"input_tokens": 105}),
            UsageRow(key="local", input_tokens=7, unknown_turns=1),
            UsageRow(key="(unknown)", unknown_turns=1),
        ],
        "day": [
            UsageRow(key="2024-10-04", **known | {"output_tokens": 10, "cost": 0.010000001}, unknown_turns=1),
            UsageRow(key="2024-10-05", output_tokens=3, cost=6e-9, unknown_turns=1),
        ],
    }
    for then in (history.fold, history.expire, history.fold):
        assert {by: (await history.report(by)).rows for by in expected} == expected
        await then()


async def test_a_peer_has_its_channel_only_where_two_would_clash(history):
    people = [("family", "1"), ("work", "1"), ("work", "2"), ("matrix", "@a:b"), ("api", "work:1")]
    await history.add(*({"channel": channel, "peer": peer} for channel, peer in people))
    assert set(await history.costs("peer")) == {"family:1", "work:1", "2", "@a:b", "api:work:1"}


async def test_a_fold_that_dies_at_any_write_loses_nothing_and_counts_nothing_twice(history):
    replace = Table.replace

    async def dies_after(self, *arguments):
        await replace(self, *arguments)
        if next(writes) == last:
            raise BusError("killed")
        return 1

    for last in range(1, 6):
        await history.add({"peer": "ann"}, {"peer": "bob"})
        writes = itertools.count(1)
        with patch.object(Table, "replace", dies_after), pytest.raises(BusError):
            await history.fold()
        assert await history.costs("peer") == {"ann": last / 100, "bob": last / 100}
        assert await history.costs("model") == {"small": last / 50}
    await history.fold()
    await history.expire()
    assert await history.costs("peer") == {"ann": 0.05, "bob": 0.05}


async def test_janitors_that_fold_at_once_count_each_turn_once(history):
    async def write():
        for lot in range(1, 11):
            await history.add(*({"peer": str(number % 3)} for number in range(30)))
            assert await history.costs() == {"alpha": lot * 30 / 100}
        written.set()

    async def fold():
        while not written.is_set():
            await history.fold()
        await history.fold()

    written = anyio.Event()
    async with anyio.create_task_group() as tasks:
        for job in (write, fold, fold, fold):
            tasks.start_soon(job)
    await history.expire()
    assert await history.costs("peer") == {"0": 1.0, "1": 1.0, "2": 1.0}


@pytest.mark.parametrize("lost", [0, 5, -1])
async def test_a_delivery_that_is_lost_is_read_again(history, lost):
    batch = bulk._batch

    async def lossy(*arguments):
        messages, status = await batch(*arguments)
        if next(pulls) == 0:
            del messages[lost]
        return messages, status

    pulls = itertools.count()
    await history.add(*[{}] * 100)
    with patch.object(bulk, "_batch", lossy):
        assert await history.costs() == {"alpha": 1.0}
    assert (await history.bus.streams.state(history.bus.layout.events))["consumer_count"] == 0


async def test_an_account_with_no_consumer_to_spare_is_read_one_by_one(tmp_path):
    accounts = {"A": {"jetstream": {"max_consumers": 1}, "users": [{"user": "a", "password": "b"}]}}
    with Server(tmp_path, accounts=accounts, no_auth_user="a") as server:
        async with open_history(server.url, "tight") as history:
            events = history.bus.layout.events.name
            taken = {"stream_name": events, "config": {"durable_name": "taken", "ack_policy": "explicit"}}
            await history.bus.streams.api(f"CONSUMER.DURABLE.CREATE.{events}.taken", taken)
            await history.add(*[{}] * 50)
            with history.requests() as requests:
                assert await history.costs() == {"alpha": 0.5}
            assert len(requests) > 50


async def test_totals_outlast_the_files_on_a_server_with_small_messages_and_batches(tmp_path):
    jetstream = {"store_dir": str(tmp_path), "limits": {"max_request_batch": 100}}
    with Server(tmp_path, max_payload=32768, jetstream=jetstream) as server:
        async with open_history(server.url, "small") as history:
            await history.add(*({"spent": {str(number): CENT}} for number in range(1000)))
            with history.requests() as requests:
                await history.fold()
            await history.expire()
            await history.bus.streams.api(f"STREAM.PURGE.{history.bus.layout.files.name}")
            assert (await history.report("model")).total.usage.cost == 10
            assert len(requests) < 50


async def test_totals_go_on_when_the_events_get_new_numbers(history, tmp_path):
    bus, events = history.bus, history.bus.layout.events
    await history.add({}, {}, {})
    await history.fold()
    await history.add({})
    await salvage.rewrite(bus, events, tmp_path / "copy")
    assert await history.costs() == {"alpha": 0.04}
    await history.fold()

    await bus.streams.api(f"STREAM.DELETE.{events.name}")
    await bus.provision(NEEDS)
    await history.add({}, {})
    for then in (history.fold, history.expire, history.fold):
        assert await history.costs() == {"alpha": 0.06}
        await then()


async def test_since_is_exact_while_the_events_last_and_then_counts_its_whole_day(history):
    midnight = time.time() // DAY * DAY
    await history.add(*({"time": midnight + hours * 3600} for hours in (-30, -20, -10, 0)))
    await history.fold()
    since = midnight - 15 * 3600
    assert (await history.costs(since=since), (await history.report(since=since)).since) == (
        {"alpha": 0.02},
        since,
    )
    assert await history.costs(since=time.time() + 1) == {}
    await history.expire()
    assert await history.costs(since=since) == {"alpha": 0.03}
    assert (await history.report(since=since)).since == midnight - DAY
    assert await history.costs(since=0) == await history.costs(since=-1e18) == {"alpha": 0.04}


async def test_no_record_outgrows_its_bound_and_the_total_stays_right(history):
    names = [f"{'模' * 300}{number}" for number in range(1000)]
    await history.add(*({"spent": {name: CENT}} for name in names), {"time": 1e300})
    await history.fold()
    await history.expire()
    report, state = await history.report("model"), history.bus.layout.state
    assert report.total.usage.cost == 10 and report.rows[0].key == "(others)"
    assert {row.cost for row in report.rows[1:]} == {0.01}
    sizes = [len(stored.data) async for stored in history.bus.streams.scan(state, state.subject("usage.>"))]
    assert 100_000 < max(sizes) < 250_000


@pytest.mark.parametrize("turns", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
async def test_a_report_does_not_read_the_turns_that_are_folded(history, turns):
    now = time.time()
    await history.add(
        *({"time": now - 5 * DAY * (1 - number / turns), "peer": str(number % 50)} for number in range(turns))
    )
    with history.requests() as folding:
        await history.fold()
    await history.add(*[{}] * 10)
    received = history.bus.wire.client.stats
    for by, most in (("agent", 40), ("model", 40), ("day", 40), ("peer", 130)):
        before = received["in_msgs"]
        assert (await history.report(by)).total.usage.cost == (turns + 10) / 100
        assert received["in_msgs"] - before < most
    assert len(folding) < 300 + turns / 200


async def test_the_janitor_folds_when_many_events_wait_or_before_any_can_expire(history):
    async def folds(retention):
        with history.requests() as requests:
            await ledger.fold_if_due(retention)
        return any(".state.usage" in subject for subject in requests)

    ledger = Ledger(history.bus)
    await history.add({})
    assert await folds(86400)
    await history.add({})
    assert not await folds(86400) and await folds(0.0001)
    await history.add(*[{"type": "message"}] * 4000, {})
    assert await folds(86400)


async def test_a_running_mesh_folds_by_itself(mesh, history, monkeypatch):
    async def is_folded():
        return await history.bus.streams.last(state, state.subject("usage-bookmark.events"))

    state = history.bus.layout.state
    monkeypatch.setattr("agentmesh.node.node._ACCOUNTS_EVERY", 0.05)
    mesh.agent("alpha")(spender)
    async with mesh:
        await mesh.ask("alpha", "go")
        await until(is_folded)
        await history.expire()
        assert [row.cost for row in await mesh.usage()] == [0.1]


async def test_turns_write_nothing_and_a_node_folds_as_it_stops(mesh, history):
    mesh.agent("alpha")(spender)
    async with mesh:
        with patch.object(Ledger, "fold"), requests_of(mesh) as requests:
            for _ in range(3):
                await mesh.ask("alpha", "go", peer=7)
        assert requests and not [subject for subject in requests if "usage" in subject]
        assert await mesh.usage("peer") == [UsageRow(key="7", input_tokens=300, output_tokens=30, cost=0.3)]
    await history.expire()
    assert await history.costs() == {"alpha": 0.3}


@pytest.mark.parametrize("arguments", [{"by": "person"}, {"since": "7d"}, {"since": float("nan")}])
async def test_a_wrong_argument_is_named(nats_url, mesh_name, arguments):
    async with Mesh(nats=nats_url, name=mesh_name) as mesh:
        with pytest.raises(UsageError, match=f"{next(iter(arguments))}: expected"):
            await mesh.usage(**arguments)
