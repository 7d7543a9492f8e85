import pytest

from tests.hosts.machine import running_machine


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """Shared, since a gateway is slow to start. A test sets the scripts of the models that it uses."""
    with running_machine(tmp_path_factory.mktemp("home")) as machine:
        yield machine
