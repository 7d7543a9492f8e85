import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest

from agentmesh.bus.embedded.server import find_server
from agentmesh.cli import chats, starter
from agentmesh.config import load_config
from agentmesh.config.env_file import EnvFile
from agentmesh.errors import UsageError
from tests.cli.household import isolated_rig, put
from tests.cli.meshes import HTTP
from tests.cli.terminal import on_terminal
from tests.servers import make_certificates

pytestmark = pytest.mark.slow

SECRET = "it's a $ecret `word` $(id) \\n #\\"
GATEWAY = {"gateway": {"port": 20001, "auth": {"mode": "token", "token": SECRET}}}


@pytest.fixture
def rig(tmp_path):
    """Its PATH has `agentmesh` and `cat`, and no `hermes`."""
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "cat").symlink_to(shutil.which("cat"))
    (programs / "agentmesh").symlink_to(Path(sysconfig.get_path("scripts"), "agentmesh"))
    return isolated_rig(tmp_path, PATH=str(programs), AGENTMESH_NATS_SERVER=str(find_server()))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For tests that call the library."""
    for name in list(os.environ):
        if name.startswith(("OPENCLAW_", "HERMES_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return tmp_path


def program_at(path):
    put(path, "#!/bin/sh\nexit 1\n").chmod(0o755)
    return path


def written(rig):
    return tomllib.loads((rig.folder / "mesh.toml").read_text())


def saved(folder):
    return EnvFile.beside(folder / "mesh.toml").values


def test_it_finds_both_hosts_and_keeps_the_secret_in_a_private_env_file_outside_git(rig):
    put(rig.home / ".openclaw" / "openclaw.json", GATEWAY)
    program_at(rig.home / ".local" / "bin" / "hermes")

    done = rig.run("init")

    text = (rig.folder / "mesh.toml").read_text()
    assert "ecret `" not in text + done.stdout + done.stderr
    assert (rig.folder / ".env").stat().st_mode & 0o777 == 0o600
    subprocess.run(["git", "init", "--quiet"], cwd=rig.folder, check=True)
    subprocess.run(["git", "check-ignore", "--quiet", ".env"], cwd=rig.folder, check=True)
    assert rig.run("init", "--secret", "OPENCLAW_TOKEN").stdout == f"{SECRET}\n"
    assert re.findall(r"^  agentmesh (\w+)", done.stdout, re.MULTILINE) == ["doctor", "up", "ask"]
    config = load_config(rig.folder)
    claw, hermes = (agent.connector for agent in config.agents.values())
    assert (claw.url, claw.token) == ("ws://127.0.0.1:20001", SECRET)
    assert (hermes.command, written(rig)["agents"]["hermes"]["home"]) == (
        ("~/.local/bin/hermes",),
        "~/.hermes",
    )
    assert [(agent.options.workspace, agent.options.handover) for agent in config.agents.values()] == [
        (Path("~/.openclaw/workspace").expanduser(), "mention"),
        (rig.folder / ".agentmesh" / "workspaces" / "hermes", "tools"),
    ]
    hosts = config.channels["hosts"].connector
    assert hosts.url.startswith("ws://127.0.0.1:") and hosts.token is None


def test_with_no_host_it_asks_nothing_and_writes_a_mesh_that_runs_outside_git(rig):
    done = rig.run("init", input=b"ws://127.0.0.1:1\n")
    assert "OpenClaw was not found" in done.stdout and 'agentmesh ask echo "Hello"' in done.stdout
    assert list(written(rig)["agents"]) == ["echo"] and "channels" not in written(rig)

    with (rig.folder / "mesh.toml").open("a") as file:
        file.write(HTTP)
    with rig.up():
        assert rig.run("ask", "echo", "Hello").stdout == "[local] Hello\n"
    subprocess.run(["git", "init", "--quiet"], cwd=rig.folder, check=True)
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=rig.folder, text=True)
    assert "mesh.toml" in status and ".agentmesh" not in status


def test_it_adds_to_the_users_files_and_changes_no_value(rig):
    put(rig.home / ".openclaw" / "openclaw.json", GATEWAY)
    (rig.folder / ".env").write_text("MINE=é", encoding="utf-16")
    put(rig.folder / ".gitignore", "*.log")
    rig.run("init")
    put(rig.home / ".openclaw" / "openclaw.json", {"gateway": {"auth": {"token": "a newer one"}}})

    assert "has another OPENCLAW_TOKEN" in rig.run("init", "--force").stdout
    assert saved(rig.folder) == {"MINE": "é", "OPENCLAW_TOKEN": SECRET}
    assert (rig.folder / ".gitignore").read_text() == "*.log\n/.env\n"


def test_a_virtual_environment_named_like_the_env_file_is_left_alone(rig):
    put(rig.home / ".openclaw" / "openclaw.json", GATEWAY)
    (rig.folder / ".env").mkdir()
    assert "is a folder, so set these in the environment:\n  OPENCLAW_TOKEN=" in rig.run("init").stdout


def test_a_file_is_replaced_only_when_asked_and_then_kept(rig):
    put(rig.folder / "mesh.toml", "# mine")
    put(rig.folder / "mesh.toml.bak", "# older")
    assert "--force" in rig.run("init", expect=2, input=b"y\n").stderr
    with on_terminal(rig, "init") as terminal:
        terminal.expect("Replace mesh.toml?")
        terminal.type("\n")
        assert terminal.exit_code() == 2
    assert (rig.folder / "mesh.toml").read_text() == "# mine"

    assert "mesh.toml.bak1" in rig.run("init", "--force").stdout
    assert [(rig.folder / f"mesh.toml.bak{n}").read_text() for n in ("", 1)] == ["# older", "# mine"]
    assert "echo" in written(rig)["agents"]


def test_on_a_terminal_it_asks_for_what_it_lacks_until_the_answer_is_good(rig):
    with on_terminal(rig, "init") as terminal:
        terminal.expect("leaves it out): ")
        terminal.type("http://claw.example\n")
        terminal.expect("Expected the gateway's URL")
        terminal.expect("leaves it out): ")
        terminal.type("wss://claw.example\n")
        terminal.expect("Hermes was not found")
        terminal.expect("leaves it out): ")
        terminal.type("\n")
        terminal.expect("Enter adds none): ")
        terminal.type("telegramm\n")
        terminal.expect("Did you mean 'telegram'")
        terminal.type("\n")
        terminal.expect("Paste the gateway token (not shown; Enter leaves it for later): ")
        terminal.type(f"{SECRET}\n")
        assert terminal.exit_code() == 0
        assert "$ecret" not in terminal.screen
    assert saved(rig.folder) == {"OPENCLAW_TOKEN": SECRET}
    assert {name: agent["url"] for name, agent in written(rig)["agents"].items()} == {
        "claw": "wss://claw.example"
    }


def test_flags_name_the_hosts_and_the_file_whatever_their_paths_hold(rig):
    odd = rig.folder / "a \"b\" 'c' ${D} 桐香\\"
    put(odd / "openclaw.json", GATEWAY)
    hermes = program_at(odd / "hermes")

    done = rig.run("init", "sub/other.toml", "--openclaw", odd, "--hermes", hermes)

    assert "agentmesh up -c sub/other.toml" in done.stdout
    assert saved(rig.folder / "sub") == {"OPENCLAW_TOKEN": SECRET}
    config = load_config(rig.folder / "sub" / "other.toml", only=["hermes"])
    assert config.agents["hermes"].connector.command == (str(hermes),)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--hermes", "nowhere"], "--hermes: nowhere is not a program"),
        (["--openclaw", "ws://ann:hunter2@127.0.0.1"], "with no secret in it"),
        (["--secret", "OPENCLAW_TOKEN"], "Set it yourself"),
    ],
)
def test_a_mistake_writes_nothing(rig, arguments, complaint):
    done = rig.run("init", *arguments, expect=2)
    assert complaint in done.stderr and "hunter2" not in done.stdout + done.stderr
    assert list(rig.folder.iterdir()) == []


def test_the_secret_is_never_shown_on_a_terminal(rig):
    put(rig.home / ".openclaw" / "openclaw.json", GATEWAY)
    with on_terminal(rig, "init", "--secret", "OPENCLAW_TOKEN") as terminal:
        assert terminal.exit_code() == 2
        assert "export OPENCLAW_TOKEN=" in terminal.screen and SECRET not in terminal.screen


LOCAL = "ws://127.0.0.1:18789"


@pytest.mark.parametrize(
    ("files", "keys", "secret"),
    [
        ("// mine\n{gateway: {port: 7, auth: {token: 'a',},},}", {"url": "ws://127.0.0.1:7"}, ("token", "a")),
        ("{gateway: {auth: {mode: 'password', token: 'a', password: 'b'}}}", {}, ("password", "b")),
        ("{gateway: {auth: {password: 'b'}}}", {}, ("password", "b")),
        ("{gateway: {auth: {mode: 'none'}}}", {}, None),
        ("{gateway: 3}", {}, ("token", None)),
        (["{}", {".env": "OPENCLAW_GATEWAY_TOKEN='c d'"}], {}, ("token", "c d")),
        (["{gateway: {auth: {token: '${MINE}'}}}", {".env": "export MINE=e"}], {}, ("token", "e")),
        ("{gateway: {auth: {token: '${NOT_SET_ANYWHERE}'}}}", {}, ("token", None)),
        ("{env: {MINE: 'f'}, gateway: {auth: {token: {source: 'env', id: 'MINE'}}}}", {}, ("token", "f")),
        ("{gateway: {auth: {token: {source: 'exec', id: 'vault'}}}}", {}, ("token", None)),
        (
            ["{gateway: {$include: './g.json5', port: 8}}", {"g.json5": "{port: 9, auth: {token: 'g'}}"}],
            {"url": "ws://127.0.0.1:8"},
            ("token", "g"),
        ),
        (
            "{gateway: {mode: 'remote', auth: {token: 'a'}, remote: {url: 'wss://far.example', token: 'h'}}}",
            {"url": "wss://far.example"},
            ("token", "h"),
        ),
        ("{agents: {entries: {work: {}, play: {}}}}", {"agent": "work"}, ("token", None)),
        ("{agents: {entries: {work: {}, play: {default: true}}}}", {}, ("token", None)),
    ],
)
def test_openclaws_files_are_read_as_openclaw_reads_them(home, files, keys, secret):
    config, others = (files, {}) if isinstance(files, str) else files
    for name, text in ({"openclaw.json": config} | others).items():
        put(home / ".openclaw" / name, text)
    host = starter.find_host("openclaw", None)
    assert host.keys == {"url": LOCAL} | keys
    assert (host.secret and (host.secret.key, host.secret.value)) == secret


@pytest.mark.parametrize(
    ("config", "workspace"),
    [
        ("{}", "~/.openclaw/workspace"),
        ("{env: {OPENCLAW_WORKSPACE_DIR: '/srv/w'}}", "/srv/w"),
        ("{agents: {defaults: {workspace: '~/clawd'}}}", "~/clawd"),
        ("{env: {W: '/srv'}, agents: {defaults: {workspace: '${W}/w'}, entries: {only: {}}}}", "/srv/w"),
        (
            "{agents: {defaults: {workspace: '/a'}, entries: {x: {}, y: {default: true, workspace: '/b'}}}}",
            "/b",
        ),
        ("{agents: {defaults: {workspace: '/a'}, entries: {Work: {}, play: {}}}}", "/a/work"),
        ("{agents: {entries: {work: {}, play: {}}}}", "~/.openclaw/workspace-work"),
        ("{agents: {list: [{id: 'old', workspace: '/c'}, {id: 'other'}]}}", "/c"),
        ("{agents: {defaults: {workspace: 'relative'}}}", None),
        ("{agents: {defaults: {workspace: '${NOT_SET_ANYWHERE}'}}}", None),
        ("{agents: {defaults: {workspace: ['/a']}, list: 3}}", None),
        ("{gateway: {mode: 'remote', remote: {url: 'wss://far.example'}}}", None),
    ],
)
def test_openclaws_workspace_is_that_of_the_agent_that_takes_the_turns(home, config, workspace):
    put(home / ".openclaw" / "openclaw.json", config)
    assert starter.find_host("openclaw", None).options.get("workspace") == workspace


def test_the_hosts_variables_say_where_they_are(home, monkeypatch):
    put(home / ".openclaw-work" / "openclaw.json", GATEWAY)
    program_at(home / "bin" / "hermes")
    assert starter.find_host("openclaw", None) is None
    monkeypatch.setenv("OPENCLAW_PROFILE", "work")
    monkeypatch.setenv("OPENCLAW_GATEWAY_PORT", "20002")
    monkeypatch.setenv("HERMES_HOME", "/srv/hermes")
    assert starter.find_host("openclaw", None).keys == {"url": "ws://127.0.0.1:20002"}
    assert starter.find_host("hermes-acp", None).keys == {"command": ["~/bin/hermes"], "home": "/srv/hermes"}


def test_a_gateway_with_tls_is_pinned(home):
    certificate = make_certificates(home).cert
    put(
        home / ".openclaw" / "openclaw.json",
        {"gateway": {"tls": {"enabled": True, "certPath": str(certificate)}}},
    )
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()
    keys = starter.find_host("openclaw", None).keys
    assert keys == {"url": "wss://127.0.0.1:18789", "tls_fingerprint": fingerprint}


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("{gateway: {auth: {token: hunter2}}}", "not valid JSON5"),
        ("", "not valid JSON5"),
        ("{$include: 'openclaw.json'}", "in a circle"),
        ("{$include: 'gone.json'}", "gone.json can't be read"),
        ("{gateway: {port: 70000}}", "not a port"),
        ("{gateway: {mode: 'remote', remote: {url: 'ws://far.example/?token=hunter2'}}}", "no secret in it"),
    ],
)
def test_a_broken_openclaw_json_is_named_and_not_quoted(home, config, complaint):
    put(home / ".openclaw" / "openclaw.json", config)
    with pytest.raises(UsageError, match=complaint) as raised:
        starter.find_host("openclaw", None)
    assert "hunter2" not in str(raised.value)


def test_a_hermes_home_of_an_unknown_user_is_taken_as_written(home, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", "~no-such-user/hermes")
    host = starter.find_host("hermes-acp", str(program_at(home / "bin" / "hermes")))
    assert host.keys["home"].endswith("/~no-such-user/hermes")


def test_an_openclaw_home_of_an_unknown_user_holds_no_host(home, monkeypatch):
    monkeypatch.setenv("OPENCLAW_HOME", "~no-such-user")
    assert starter.find_host("openclaw", None) is None


def test_it_finds_coding_agents_and_names_a_missing_adapter(rig):
    for name in ("claude", "codex", "codex-acp", "gemini", "opencode"):
        program_at(Path(rig.env["PATH"], name))

    said = rig.run("init").stdout

    agents = load_config(rig.folder).agents
    assert {name: agent.connector.command for name, agent in agents.items()} == {
        "codex": ("codex-acp",),
        "gemini": ("gemini", "--acp"),
        "opencode": ("opencode", "acp"),
    }
    assert "npm install -g @agentclientprotocol/claude-agent-acp" in said
    assert 'agentmesh ask codex "Hello"' in said
    rig.run("init", "--force", "--no-coding-agents")
    assert [*written(rig)["agents"]] == ["echo"]


def test_its_telegram_channel_works_once_uncommented_and_has_a_follow_up(tmp_path, monkeypatch):
    head, _, channel = starter.compose({}).partition("# [channels.telegram]")
    put(tmp_path / "mesh.toml", head + "[channels.telegram]" + channel.replace("\n# ", "\n"))
    monkeypatch.setenv("TELEGRAM_TOKEN", "123456:" + "A" * 35)
    options = load_config(tmp_path).channels["telegram"].options
    assert (options.agent, options.follow_up) == ("echo", 120)


def test_it_asks_for_a_chat_and_who_is_allowed_and_the_file_loads(rig):
    with on_terminal(rig, "init", "--openclaw", "none", "--hermes", "none") as terminal:
        terminal.expect("Enter adds none): ")
        terminal.type("Telegram\n")
        terminal.expect("`agentmesh invite`): ")
        terminal.type("42， 43\n")
        terminal.expect("not shown; Enter leaves it for later): ")
        terminal.type("1:abcdefgh\n")
        assert terminal.exit_code() == 0
    channel = load_config(rig.folder / "mesh.toml").channels["telegram"]
    assert (channel.connector.allow, channel.options.agent, channel.options.follow_up) == (
        ("42", "43"),
        "echo",
        120,
    )


def test_it_writes_a_table_for_every_chat_with_a_line_for_each_variable(rig):
    types = sorted(chats._offered())
    said = rig.run("init", "--chat", ",".join(types)).stdout
    assert (
        sorted(written(rig)["channels"])
        == types
        == ["dingtalk", "discord", "feishu", "matrix", "slack", "telegram"]
    )
    variables = re.findall(r'"\$\{([A-Z]+_\w+)\}"', (rig.folder / "mesh.toml").read_text())
    assert len(variables) > len(types) and all(f"  {name}=...  # " in said for name in variables)
