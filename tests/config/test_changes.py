import pytest

from agentmesh.config import changes, load_config
from agentmesh.config.discovery import connector_types

BOT = "123456:" + "a" * 35
AGENTS = {
    "python": 'handler = "tests.cli.agents:echo"',
    "command": 'command = ["cat"]\nenv = { A = "b" }',
    "acp": 'command = ["cat"]',
    "openai": 'base_url = "http://127.0.0.1:1/v1"\nmodel = "m"',
    "a2a": 'url = "http://127.0.0.1:1"',
    "openclaw": 'url = "ws://127.0.0.1:1"\ntoken = "a-long-secret"',
    "hermes-acp": "",
    "hermes-cli": "",
    "hermes-ws": 'url = "ws://127.0.0.1:1"\ntoken = "a-long-secret"',
}
CHANNELS = {
    "websocket": "",
    "openai-server": 'tokens.ann = "a-long-secret"',
    "a2a-server": 'tokens.ann = "a-long-secret"\nfetch_from = ["http://127.0.0.1:1"]',
    "telegram": f'token = "{BOT}"\nallow = [1]',
    "discord": 'token = "a-long.secret.token"',
    "matrix": 'base_url = "http://127.0.0.1:1"\ntoken = "a-long-secret"',
    "feishu": 'app_id = "cli_a"\napp_secret = "a-long-secret"',
    "slack": 'token = "xoxb-a-long-secret"\napp_token = "xapp-a-long-secret"',
    "dingtalk": 'client_id = "a"\nclient_secret = "a-long-secret"',
}


@pytest.mark.slow
def test_no_type_of_connector_differs_from_a_second_reading_of_itself(tmp_path):
    assert {*AGENTS, *CHANNELS} == set(connector_types())
    path = tmp_path / "mesh.toml"
    text = "".join(
        f'[{section}.{type}]\ntype = "{type}"\n{keys}\n'
        for section, tables in (("agents", AGENTS), ("channels", CHANNELS))
        for type, keys in tables.items()
    )
    path.write_text(text)
    first = load_config(path)
    assert changes.between(first, load_config(path)) == []
    path.write_text(text.replace("xoxb-a", "xoxb-b"))
    assert list(map(str, changes.between(first, load_config(path)))) == [
        "changed channels.slack: token (restarted)"
    ]
