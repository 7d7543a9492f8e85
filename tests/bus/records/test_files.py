import pytest

from agentmesh import Attachment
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
