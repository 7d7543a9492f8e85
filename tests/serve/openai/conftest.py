import pytest

from tests.serve.openai.rig import Rig


@pytest.fixture
def rig(make_mesh):
    return Rig(make_mesh)
