import pytest

from agentmesh.config import load_config
from agentmesh.doctor import examine
from tests.cli.household import put


@pytest.mark.anyio
async def test_it_warns_of_an_open_file_an_unclear_value_and_one_that_is_overruled(tmp_path, monkeypatch):
    async def findings(text, mode):
        put(tmp_path / ".env", text).chmod(mode)
        report, *_ = await examine(load_config(put(tmp_path / "mesh.toml", ""), only=()), timeout=60)
        assert report.subject == ".env"
        return report.findings

    assert [found.level for found in await findings("A_KEY=1", 0o600)] == ["ok"]
    monkeypatch.setenv("A_KEY", "2")
    unclear, is_open, overruled = await findings("A_KEY=1\nB=${A_KEY}", 0o640)
    assert "line 2: the value of B" in unclear.message and "single quotes" in unclear.cure
    assert is_open.cure == f"Run `chmod 600 {tmp_path / '.env'}`."
    assert "another value for A_KEY" in overruled.message
