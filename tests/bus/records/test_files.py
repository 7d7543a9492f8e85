import attrs
import nats.errors
import pytest
from nats.js.errors import ServiceUnavailableError
from nats.js.object_store import ObjectStore

from agentmesh import Attachment, BusError
from tests.scripted import gather

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_many_large_files_at_once_do_not_cost_the_connection(make_mesh):
    async with make_mesh() as writer, make_mesh() as reader:
        attachments = [Attachment(f"{n}.bin", bytes([n]) * 5 * 2**20) for n in range(30)]
        files = await writer._services.bus.files.save(attachments)
        bus, reconnects = reader._services.bus, []
        bus.wire.on_reconnect.append(lambda: reconnects.append(1))
        loaded = await gather(*(bus.files.load([file]) for file in files))
    assert reconnects == [] and [file for (file,) in loaded] == attachments


async def test_files_are_objects_that_nats_py_reads_and_writes(mesh):
    data = bytes(range(256)) * 2000
    async with mesh:
        bus = mesh._services.bus
        store = await bus.wire.client.jetstream().object_store(bus.layout.bucket)
        (file,) = await bus.files.save([Attachment("ours.bin", data)])
        assert (await store.get(file.key)).data == data
        await store.put("theirs", data)
        (loaded,) = await bus.files.load([attrs.evolve(file, key="theirs")])
    assert loaded.data == data


async def test_a_file_that_has_lost_a_part_is_gone(mesh):
    async with mesh:
        bus = mesh._services.bus
        (file,) = await bus.files.save([Attachment("a.bin", bytes(300_000))])
        await bus.streams.remove(bus.layout.files, 1)
        with pytest.raises(BusError, match="A stored file is gone"):
            await bus.files.load([file])


async def test_a_store_that_does_not_answer_in_time_says_so(mesh, monkeypatch):
    async with mesh:
        monkeypatch.setattr("agentmesh.bus.records.files._TIMEOUT", 0)
        with pytest.raises(BusError, match="object store failed: no answer in time"):
            await mesh._services.bus.files.save([Attachment("a.bin", b"a")])


@pytest.mark.parametrize("failing", ["get_info", "put"])
async def test_a_request_that_is_lost_in_a_restart_is_made_again(mesh, monkeypatch, failing):
    real, errors = getattr(ObjectStore, failing), [nats.errors.TimeoutError(), ServiceUnavailableError()]

    async def lost_at_first(*arguments, **keywords):
        if errors:
            raise errors.pop()
        return await real(*arguments, **keywords)

    async with mesh:
        files = mesh._services.bus.files
        earlier = await files._put(b"earlier")
        monkeypatch.setattr(ObjectStore, failing, lost_at_first)
        assert (await files._get(earlier), await files._get(await files._put(b"new"))) == (b"earlier", b"new")
    assert not errors
