import pytest

from tests.servers import recent_server


@pytest.fixture(params=["system", pytest.param("recent", marks=pytest.mark.slow)])
def either_version(request, monkeypatch):
    if request.param == "recent":
        monkeypatch.setenv("AGENTMESH_NATS_SERVER", str(recent_server()))
