import pytest

# Also an entry point under this same name, so pytest loads it once whichever way it is found.
pytest_plugins = ["agentmesh.testing.plugin"]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
