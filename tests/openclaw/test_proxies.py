import pytest

from agentmesh_openclaw import OpenClaw
from tests.findings import findings_of
from tests.kit.socks import socks_proxy
from tests.testing.endpoint import endpoint

pytestmark = pytest.mark.anyio


async def test_the_gateway_is_reached_through_the_socks_proxy_of_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "localhost")
    with endpoint(None) as local:
        connector = OpenClaw(url=local.replace("http://127.0.0.1", "ws://gateway.test"), token="t" * 16)
        async with socks_proxy() as (address, hosts):
            monkeypatch.setenv("ws_proxy", f"socks5h://{address}")
            findings = await findings_of(connector, tmp_path)
    assert hosts == [b"gateway.test"]
    assert any("No OpenClaw gateway answers" in finding.message for finding in findings)
    monkeypatch.setenv("ws_proxy", f"ftp://{address}")
    [finding] = await findings_of(connector, tmp_path)
    assert finding.message.startswith("ws_proxy can't be used")
