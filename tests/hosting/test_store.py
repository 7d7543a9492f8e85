import pytest

from agentmesh.connector import ExpiringKey, UsageError
from agentmesh.hosting.store import BusStore

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(mesh):
    async with mesh:
        yield BusStore(mesh._services.bus, "connector", "chat")


async def test_an_expiring_key_names_the_same_value_as_its_text(store):
    await store.put("sent", 1, expires=True)
    assert await store.get(ExpiringKey("sent")) == 1
    await store.put(ExpiringKey("sent"), 2, expires=True)
    assert await store.get("sent") == 2


async def test_an_expiring_key_takes_no_lasting_value(store):
    with pytest.raises(UsageError, match="expires=True"):
        await store.put(ExpiringKey("sent"), 1)
    assert await store.get("sent") is None


async def test_under_a_plain_key_the_last_put_counts(store):
    for value, expires in enumerate([False, True, False]):
        await store.put("key", value, expires=expires)
        assert await store.get("key") == value
