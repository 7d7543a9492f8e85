"""What `check` and `doctor` say about sessions that a client could enter by claiming an id."""

import json
import subprocess
import sys

import pytest

from agentmesh.config import load_config, shared_sessions
from agentmesh.errors import ConfigError


def write(folder, name, policy, identities="", token='token = "channel-token"'):
    (path := folder / "mesh.toml").write_text(
        f'[mesh]\nsession = "{policy}"\n[agents.cat]\ntype = "command"\ncommand = ["cat"]\n'
        f'[channels.{name}]\ntype = "websocket"\nlisten = "127.0.0.1:0"\n{token}\n'
        f"[identities]\n{identities}\n"
    )
    return path


@pytest.mark.parametrize(
    ("name", "policy", "identities", "expected"),
    [
        ("web", "per-peer", 'ann = ["telegram:42", "api:ann"]', []),
        ("web", "per-peer", 'ann = ["web:ann"]', []),
        ("web", "per-channel-peer", 'ann = ["42", "web:ann"]\n"*" = ["web:*"]', []),
        ("web", "per-peer", 'ann = ["telegram:42", "web:ann"]', ["claim to be ann"]),
        ("web", "per-peer", 'ann = ["42"]', ["has '42'"]),
        ("web", "per-peer", '"*" = ["web:*"]', ["said on any channel"]),
        ("web", "main", "", ["All users of web share"]),
        ("api", "per-peer", 'me = ["telegram:42", "api:local"]', ["'api' is taken"]),
        ("api", "per-channel-peer", 'me = ["~api:me", "api:local"]', ["claim to be me", "'api' is taken"]),
        ("api", "per-channel-peer", '"*" = ["~api:*"]', ["said in `agentmesh ask`"]),
        *((name, "per-channel-peer", "", [f"'{name}' is taken"]) for name in ("acp", "schedule", "telegram")),
    ],
)
def test_warnings(tmp_path, name, policy, identities, expected):
    found = list(shared_sessions.of_file(load_config(write(tmp_path, name, policy, identities))))
    for (_, finding), words in zip(found, expected, strict=True):
        assert finding.level == "warning" and words in finding.message


def test_a_channel_that_admits_only_agents_is_no_risk(tmp_path):
    assert not list(
        shared_sessions.of_file(load_config(write(tmp_path, "api", "per-peer", 'a = ["42"]', token="")))
    )


def test_the_star_takes_only_whole_channels(tmp_path):
    with pytest.raises(ConfigError, match="expected a whole channel"):
        load_config(write(tmp_path, "web", "per-peer", '"*" = ["web"]'))


@pytest.mark.slow
def test_the_commands_warn_and_succeed(tmp_path):
    write(tmp_path, "api", "per-peer", 'ann = ["42"]')

    def run(*words):
        command = [sys.executable, "-m", "agentmesh", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    assert "warning: channels.api: The name 'api' is taken" in run("check")
    tables = [warning.partition(":")[0] for warning in json.loads(run("check", "--json"))["warnings"]]
    assert tables == ["agents.cat", "channels.api"]
    assert "can claim to be ann" in run("doctor", "--json")
