import pytest

from agentmesh import Mesh

# Also an entry point under this same name, so pytest loads it once whichever way it is found.
pytest_plugins = ["agentmesh.testing.plugin"]

#: What CI has no time for: further ways to run a real host that the remaining tests also run.
THOROUGH = (
    "tests/hermes/test_cli.py::TestContract",
    "tests/hermes/test_ws.py::TestContract",
    "tests/hosts/test_hermes_gateway.py",
    "tests/hosts/test_hermes_turns.py",
    "tests/hosts/test_nightly.py",
    "tests/hosts/test_openclaw_line.py",
    "tests/hosts/test_tool_calls.py",
    "tests/hosts/test_tutorial.py",
    "tests/openclaw/test_access.py",
    "tests/openclaw/test_protocol_3.py",
    "tests/openclaw/test_tls_and_link.py",
    "tests/telegram/test_example.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(THOROUGH):
            item.add_marker("thorough")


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
