import pytest

from agentmesh import Mesh

# Also an entry point under this same name, so pytest loads it once whichever way it is found.
pytest_plugins = ["agentmesh.testing.plugin"]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def make_mesh(nats_url, mesh_name):
    """Each mesh that it makes is another node of the same mesh, with its own connection."""

    def make(**settings):
        return Mesh(**{"nats": nats_url, "name": mesh_name, "shutdown_grace": 0, **settings})

    return make


@pytest.fixture
def mesh(make_mesh):
    return make_mesh()
