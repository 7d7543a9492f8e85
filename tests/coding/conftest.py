import os

import pytest

from tests.real.coding_agents import PROGRAMS
from tests.real.model_apis import ManyApiModel


@pytest.fixture(scope="module", params=PROGRAMS, ids=lambda program: program.name)
def program(request):
    return request.param


@pytest.fixture(scope="module")
def model():
    with ManyApiModel() as model:
        yield model


@pytest.fixture(scope="module", autouse=True)
def bare_environment():
    """A developer's own keys and settings must not reach these programs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if not name.startswith(("AGENTMESH_", "PYTHON", "PYTEST_")) and name not in ("PATH", "HOME"):
                patch.delenv(name)
        yield
