import pytest

from agentmesh.hosting.store import BusStore

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(mesh):
    async with mesh:
        yield BusStore(mesh._services.bus, "connector", "chat")


async def test_a_key_that_always_expires_replaces_any_expiring_value(store):
    for value, expires in enumerate([True, "always", True]):
        await store.put("sent", value, expires=expires)
        assert await store.get("sent") == await store.get("sent", expires="always") == value


async def test_the_last_put_counts_whether_it_expires_or_not(store):
    for value, expires in enumerate([False, True, False]):
        await store.put("key", value, expires=expires)
        assert await store.get("key") == value
