"""On the embedded server of a mesh with a state folder, which syncs every write."""

import asyncio
import os
import signal

import anyio
import pytest

from agentmesh import Mesh
from agentmesh.bus.nats.wire import NoAnswer, Wire
from tests.scripted import echo, script
from tests.servers import recent_server
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

MANY = 20


@pytest.fixture
def make_mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(recent_server()))

    def make():
        script(mesh := Mesh(state_dir=tmp_path), "echo", echo)
        return mesh

    return make


@pytest.fixture
async def bus(make_mesh):
    async with make_mesh() as mesh:
        yield mesh._services.bus


@pytest.fixture
def batches(monkeypatch):
    """Of each batch that was committed, its stream and size. Setting ``lose`` loses the next one's answer."""
    request = Wire.request

    class Seen(list):
        lose = False

    async def watched(wire, subject, *data, header=None, **options):
        answer = await request(wire, subject, *data, header=header, **options)
        if header and "Nats-Batch-Commit" in header:
            seen.append((subject.split(".")[2], int(header["Nats-Batch-Sequence"])))
            if seen.lose:
                seen.lose = False
                raise NoAnswer("Lost.")
        return answer

    seen = Seen()
    monkeypatch.setattr(Wire, "request", watched)
    return seen


def create(bus, key, value):
    stream = bus.layout.chains
    return bus.streams.put_after(stream, stream.subject(key), value.encode(), 0)


async def stored(bus):
    stream = bus.layout.chains
    return {seq: data.decode() async for seq, _, data in bus.streams.scan(stream, stream.subject(">"))}


@pytest.mark.parametrize("answer_is_lost", [False, True])
async def test_each_write_of_a_batch_is_stored_once_and_learns_its_sequence(bus, batches, answer_is_lost):
    batches.lose = answer_is_lost
    seqs = await asyncio.gather(*(create(bus, f"key{n}", str(n)) for n in range(MANY)))
    assert batches == [("chains", MANY)]
    assert await stored(bus) == {seq: str(n) for n, seq in enumerate(seqs)}


async def test_a_write_that_loses_its_race_takes_no_other_with_it(bus, batches):
    first = await create(bus, "taken", "first")
    keys = ["taken", "twice", "twice", *(f"key{n}" for n in range(MANY))]
    seqs = await asyncio.gather(*(create(bus, key, str(n)) for n, key in enumerate(keys)))
    assert batches == [("chains", len(keys))]
    assert [n for n, seq in enumerate(seqs) if seq is None] == [0, 2]
    assert await stored(bus) == {first: "first"} | {seq: str(n) for n, seq in enumerate(seqs) if seq}


async def test_a_repeated_id_gets_the_sequence_that_it_had(bus):
    def append(n):
        return bus.streams.append(bus.layout.chains.subject("key"), b"%d" % n, id=str(n))

    earlier = await append(3)
    seqs = await asyncio.gather(*map(append, range(MANY)))
    assert seqs[3] == earlier and await stored(bus) == {seq: str(n) for n, seq in enumerate(seqs)}


async def test_a_write_that_is_cancelled_while_it_waits_is_not_made(bus):
    writes = [asyncio.create_task(create(bus, f"key{n}", str(n))) for n in range(MANY)]
    await asyncio.sleep(0)
    writes.pop(5).cancel()
    await asyncio.gather(*writes)
    assert list((await stored(bus)).values()) == [str(n) for n in range(MANY) if n != 5]


async def test_a_write_that_is_cancelled_in_a_refused_batch_is_not_made_later(bus):
    await create(bus, "key0", "first")
    writes = [asyncio.create_task(create(bus, f"key{n}", str(n))) for n in range(MANY)]
    # The server passes the batch's first message on before it can answer the last.
    async with bus.wire.subscription(bus.layout.chains.subject("key0"), lambda _: writes[5].cancel()):
        await asyncio.wait(writes)
    assert list((await stored(bus)).values()) == ["first", *(str(n) for n in range(1, MANY) if n != 5)]


async def test_large_writes_keep_their_place_and_no_batch_is_large(bus, batches):
    sizes = [10, 400_000, 10, *[30_000] * MANY]
    seqs = await asyncio.gather(*(create(bus, f"key{n}", "x" * size) for n, size in enumerate(sizes)))
    assert seqs == sorted(seqs)
    assert batches == [("chains", 9), ("chains", 8)]


async def publish_events(bus, numbers):
    for number in numbers:
        await bus.events.publish({"type": "turn_started", "time": 1.0, "chain": "c", "id": str(number)})


async def event_numbers(bus):
    async with bus.events.read(chain="c", since=None, last=10_000, follow=False) as events:
        return [int(event.id) async for event in events]


async def test_a_process_reads_the_events_that_it_has_published(bus):
    _, before = await bus.events.bounds()
    await publish_events(bus, range(1200))
    assert (await bus.events.bounds())[1] >= before + 1200


async def test_events_that_wait_when_the_server_dies_are_stored_in_order_once_it_is_back(bus, tmp_path):
    server = int((tmp_path / "nats" / "server.pid").read_text())
    await bus.events.bounds()
    await publish_events(bus, [0])
    await asyncio.sleep(0)  # That one is on its way now, and may be lost.
    await publish_events(bus, range(1, MANY))
    os.kill(server, signal.SIGKILL)
    await until(lambda: not bus.wire.client.is_connected)
    await publish_events(bus, [MANY])
    await until(lambda: bus.wire.client.is_connected)
    await publish_events(bus, [MANY + 1])
    assert [number for number in await event_numbers(bus) if number] == list(range(1, MANY + 2))


async def test_turns_outlast_a_killed_server_and_their_last_events_the_mesh(make_mesh, batches, tmp_path):
    async def ask_in_turn(mesh, peer, texts):
        for text in texts:
            result = await mesh.ask("echo", text, peer=peer, id=text)
            assert (result.text, result.turns) == (text, 1)
            chains.append(result.chain)
            if len(chains) == 2 * MANY:
                os.kill(int((tmp_path / "nats" / "server.pid").read_text()), signal.SIGKILL)

    chains = []
    async with make_mesh() as mesh:
        for texts in ("abcd", "z"):
            async with anyio.create_task_group() as tasks:
                for peer in range(MANY):
                    tasks.start_soon(ask_in_turn, mesh, peer, texts)
    assert {"mail", "chains", "state", "events"} <= {stream for stream, _ in batches}
    async with make_mesh() as mesh:
        ended = [
            event.chain async for event in mesh.events(since=0, follow=False) if event.type == "chain_ended"
        ]
    assert sorted(ended[-MANY:]) == sorted(chains[-MANY:])
