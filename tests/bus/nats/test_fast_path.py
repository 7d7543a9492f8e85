import asyncio
import contextvars
import sys
from functools import partial

import anyio
import pytest
from nats.aio.client import Client

from agentmesh.bus.nats.connection import open_connection
from agentmesh.bus.nats.wire import NoAnswer, NoResponders, Wire
from agentmesh.settings import NatsSettings
from agentmesh.tasks import background
from tests.waiting import until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(nats_url):
    async with open_connection(NatsSettings(url=nats_url), name="test") as client:
        yield client


@pytest.fixture
async def wire(client):
    wire = Wire(client)
    await wire.start()
    return wire


async def test_an_ordinary_subscriber_gets_what_was_published_either_way_in_order(client):
    subscription = await client.subscribe(subject := client.new_inbox())
    assert client.try_publish(subject, "一".encode(), "back", {"Key": "值"})
    await client.publish(subject, b"two")
    assert client.try_publish(subject, b"")
    got = [await subscription.next_msg(timeout=30) for _ in range(3)]
    assert [(m.data.decode(), m.reply, m.headers) for m in got] == [
        ("一", "back", {"Key": "值"}),
        ("two", "", None),
        ("", "", None),
    ]


@pytest.mark.parametrize(
    ("subject", "reply", "header"),
    [("a b", "", None), ("a", "b\r\nPING", None), ("a", "", {"Key": "1\r\nOther:2"})],
)
async def test_nothing_that_could_break_out_of_its_frame_is_taken(client, subject, reply, header):
    assert not client.try_publish(subject, b"", reply, header)


async def test_it_declines_what_is_too_large_or_would_pile_up(client):
    assert not client.try_publish("bulk", bytes(client.max_payload))
    taken = [client.try_publish("bulk", bytes(100_000)) for _ in range(20)]
    assert taken[0] and not taken[-1]
    await client.flush()
    assert client.try_publish("bulk", b"")
    await client.close()
    assert not client.try_publish("bulk", b"")


async def test_a_listener_keeps_its_context_outlives_its_errors_and_ends(client, caplog):
    who, heard = contextvars.ContextVar("who"), []

    def hear(message):
        heard.append((who.get(), 1 / int(message.data)))

    who.set("ann")
    subscription = await client.listen(subject := client.new_inbox(), hear)
    await client.publish(subject, b"0")
    await client.publish(subject, b"2")
    await until(lambda: heard)
    await client.publish(subject, b"4")
    await subscription.unsubscribe()
    await client.flush()
    assert heard == [("ann", 0.5)]
    assert "ZeroDivisionError" in caplog.text


async def steps_of(work):
    """How many lines of Python it takes: a cost that no load on the machine changes."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        await work()
    finally:
        sys.settrace(before)
    return lines


async def test_try_publish_is_still_much_cheaper_than_nats_pys_way(client):
    async def fast():
        for _ in range(100):
            assert client.try_publish("bulk", b"data", "back", {"Key": "value"})

    async def plain():
        for _ in range(100):
            await Client.publish(unmended, "bulk", b"data", "back", {"Key": "value"})

    unmended = Client()
    await unmended.connect(client.connected_url.geturl())
    try:
        assert await steps_of(plain) > 1.5 * await steps_of(fast)
    finally:
        await unmended.close()


async def test_listen_is_still_much_cheaper_than_nats_pys_way(client):
    heard = []

    async def hear(message):
        heard.append(message)

    async def cost(subscription):
        async def receive():
            for _ in range(100):
                await client._process_msg(subscription._id, b"news", b"", b"data", b"")
            await anyio.wait_all_tasks_blocked()

        return await steps_of(receive)

    plain = await cost(await client.subscribe(client.new_inbox(), cb=hear))
    fast = await cost(await client.listen(client.new_inbox(), heard.append))
    assert len(heard) == 200
    assert plain > 1.5 * fast


async def test_a_request_that_nobody_serves_says_so(wire):
    with pytest.raises(NoResponders):
        await wire.request(wire.client.new_inbox(), timeout=30)


async def test_a_reconnect_leaves_a_request_to_another_node_waiting(wire):
    questions = []
    async with wire.subscription(subject := wire.client.new_inbox(), questions.append):
        request = asyncio.create_task(wire.request(subject, timeout=3600))
        await until(lambda: questions)
        with pytest.raises(NoAnswer, match="in time"):
            await wire.request(subject, timeout=0.01)
        wire.reconnected()
        await wire.publish(questions[0].reply, b"late")
        assert (await request).data == b"late"


async def test_each_request_to_the_server_has_its_own_deadline(wire):
    async def gives_up(timeout):
        with pytest.raises(NoAnswer, match="in time"):
            await wire.request(silent, timeout=timeout, to_server=True)

    async with wire.subscription(silent := wire.client.new_inbox(), lambda _: None):
        patient, *others = [asyncio.create_task(gives_up(timeout)) for timeout in (3600, 0.01, 0.05)]
        with anyio.fail_after(30):
            await asyncio.gather(*others)
        assert not patient.done()
        wire.reconnected()
        await patient


async def test_one_timer_serves_all_requests_however_their_deadlines_fall(wire):
    def timers():
        scheduled = asyncio.get_running_loop()._scheduled
        return [timer for timer in scheduled if timer._callback == wire._expire and not timer.cancelled()]

    async with wire.subscription(silent := wire.client.new_inbox(), lambda _: None), background() as tasks:
        for timeout in (3600, 1800, 900):
            tasks.start_soon(partial(wire.request, silent, timeout=timeout))
        for _ in range(3):
            with pytest.raises(NoAnswer, match="in time"):
                await wire.request(silent, timeout=0.01)
        assert len(timers()) == 1
