"""``agentmesh link``, on an openclaw.json that no gateway reads."""

import json
import stat
from pathlib import Path

import attrs
import httpx
import pytest

from agentmesh.hosting.tools import SPECS
from agentmesh.link import CannotLink, Offer, Plan
from agentmesh.link.install import install
from agentmesh_openclaw import OpenClaw
from tests.cli.meshes import HTTP, agent
from tests.cli.rig import Rig
from tests.servers import free_port

pytestmark = pytest.mark.slow

CLAW = '[agents.claw]\ntype = "openclaw"\nurl = "ws://127.0.0.1:{port}"\n'
CHANNEL = '[channels.hosts]\ntype = "websocket"\nlisten = "0.0.0.0:9765"\npath = "/ws"\n'
OWN = {"gateway": {"port": 18789}, "ui": {"name": "桐香"}, "mcp": {"servers": {"files": {"command": "ls"}}}}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "home" / ".openclaw" / "openclaw.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(OWN, indent=4, ensure_ascii=False))
    return path


def rig_for(config, *tables):
    home = config.parents[1]
    toml = "".join([CLAW.format(port=free_port()), agent("echo"), *tables])
    rig = Rig(home.parent / "mesh", toml, HOME=str(home))
    rig.env = {name: value for name, value in rig.env.items() if not name.startswith("OPENCLAW_")}
    return rig


def plan_for(config, **changes):
    offer = Offer(
        agent="claw",
        token="the-token",
        http_url="http://127.0.0.1:8750",
        websocket_url="ws://127.0.0.1:8765/",
        command=("agentmesh",),
        skill="The skill",
        timeout=3600,
        host_config=config,
    )
    return OpenClaw().link(attrs.evolve(offer, **changes))


def linked(config, settings=None, **changes):
    if settings is not None:
        config.write_text(json.dumps(settings))
    install(plan_for(config, **changes))
    return json.loads(config.read_text())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_it_prints_bare_json_whose_token_the_mesh_takes_once_it_runs(config):
    rig = rig_for(config, f'[http]\nlisten = "127.0.0.1:{free_port()}"\n')
    before = contents(config.parent)
    done = rig.run("link", "claw")
    server = json.loads(done.stdout)["mcp"]["servers"]["agentmesh"]
    assert server["requestTimeoutMs"] == 7 * 24 * 3_600_000
    assert '[channels.hosts]\ntype = "websocket"' in done.stderr
    assert contents(config.parent) == before
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_agents"}}
    with rig.up():
        # A token of another mesh, whose cure is to link again.
        assert rig.run("link", "claw", env={"AGENTMESH_TOKEN": "stale"}).stdout == done.stdout
        headers = server["headers"] | {"Accept": "application/json, text/event-stream"}
        response = httpx.post(server["url"], json=call, headers=headers, timeout=120, trust_env=False)
    assert "- echo" in response.text


def test_apply_installs_once_and_keeps_the_rest(config):
    rig, original = rig_for(config, CHANNEL), config.read_bytes()
    done = rig.run("link", "claw", "--apply", "--acpx")
    settings = json.loads(config.read_text())
    token = settings["env"]["vars"]["AGENTMESH_TOKEN"]
    assert {key: settings[key] for key in OWN} == OWN
    assert '\n        "name": "桐香"' in config.read_text()
    assert settings["env"]["vars"]["AGENTMESH_URL"] == "http://127.0.0.1:8750"
    assert settings["channels"]["agentmesh"]["url"] == "ws://127.0.0.1:9765/ws"
    spawn = settings["plugins"]["entries"]["acpx"]["config"]["agents"]
    assert {name: entry["args"][-5:] for name, entry in spawn.items()} == {
        "echo": ["acp", "--agent", "echo", "-c", str(rig.folder / "mesh.toml")]
    }
    [backup] = config.parent.glob("*.bak")
    assert (backup.read_bytes(), mode(backup), mode(config)) == (original, 0o600, 0o600)
    assert "name: agentmesh" in (config.parent / "skills" / "agentmesh" / "SKILL.md").read_text()

    after = contents(config.parent)
    assert [path for path, data in after.items() if data and token.encode() in data] == [config]
    assert token not in done.stdout + done.stderr
    assert "linked already" in rig.run("link", "claw", "--apply", "--acpx").stderr
    assert contents(config.parent) == after


@pytest.mark.parametrize(
    ("name", "table", "complaint"),
    [
        ("clew", "", "Did you mean 'claw'?"),
        ("echo", "", "no host to link"),
        ("claw", HTTP, "fixed port"),
    ],
)
def test_what_cannot_be_linked_is_a_usage_error(config, name, table, complaint):
    done = rig_for(config, table).run("link", name, expect=2)
    assert complaint in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n  // mine\n  "ui": {}\n}', "Line 2 is not plain JSON"),
        (b"{ui: {},}", "not plain JSON"),
        (b'{"a": NaN}', "not plain JSON"),
        (b'{"a": 1e999}', "not plain JSON"),
        (b'{"plugins": {"$include": "./plugins.json5"}}', "include"),
        (b'{"ui": 1, "ui": 2}', "twice"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"1" * 5000, "too long a number", id="long"),
        (b"[]", "no JSON object"),
        (b"", "missing or empty"),
        (b'{"ui": "\xff"}', "not UTF-8"),
        (b'{"env": {"vars": []}}', "`env.vars` is not an object"),
        (b'{"channels": null}', "`channels` is not an object"),
        (b'{"plugins": {"load": {"paths": "x"}}}', "`plugins.load.paths` is not a list"),
        (b'{"plugins": {"deny": ["agentmesh"]}}', "plugins.deny"),
        (b'{"plugins": {"enabled": false, "allow": ["telegram"]}}', "start 'telegram'"),
        (b'{"plugins": {"enabled": false}, "channels": {"slack": {}}}', "start 'slack'"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(config, data, cause):
    config.write_bytes(data)
    before, plan = contents(config.parent), plan_for(config)
    with pytest.raises(CannotLink, match=cause):
        install(plan)
    assert contents(config.parent) == before
    assert json.loads(plan.snippet)["channels"]["agentmesh"]["token"] == "the-token"


def test_for_json5_each_step_advises_one_that_works(config):
    config.write_text("{\n  // mine\n  plugins: {allow: ['telegram'],},\n}")
    rig, before = rig_for(config, CHANNEL), contents(config.parent)
    refused, printed = rig.run("link", "claw", "--apply", expect=2), rig.run("link", "claw")
    assert "With --by-hand" in refused.stderr
    assert "--by-hand" in printed.stderr and "--apply" not in printed.stderr
    assert contents(config.parent) == before

    by_hand = rig.run("link", "claw", "--by-hand")
    settings = json.loads(by_hand.stdout)
    assert "--apply" not in by_hand.stderr and config.read_bytes() == before[config]
    assert settings["plugins"]["allow"] == ["telegram", "agentmesh"]
    assert (Path(settings["plugins"]["load"]["paths"][0]) / "index.js").is_file()

    config.write_text(f"// mine\n{by_hand.stdout}")
    assert "linked already" in rig.run("link", "claw", "--apply").stderr


def test_a_file_that_was_linked_by_hand_gets_a_newer_plugin_but_no_other_token(config):
    (config.parent / "mesh.json5").write_text(plan_for(config).snippet)
    config.write_text("{$include: './mesh.json5', ui: {}}")
    assert config not in [change.path for change in install(plan_for(config))]
    assert (config.parent / "agentmesh-plugin" / "index.js").is_file()
    with pytest.raises(CannotLink, match="not plain JSON"):
        install(plan_for(config, token="another"))


def test_a_missing_file_is_not_made_up(tmp_path):
    with pytest.raises(CannotLink, match="--host-config"):
        install(plan_for(tmp_path / "typo" / "openclaw.json"))
    assert contents(tmp_path) == {}


def test_no_file_changes_unless_all_can_be_written(config):
    (config.parent / "in-the-way").touch()
    before = contents(config.parent)
    files = {config.parent / "first": "text", config.parent / "in-the-way" / "second": "text"}
    with pytest.raises(CannotLink, match="in-the-way"):
        install(Plan(snippet="", edits={config: str.upper}, files=files))
    assert contents(config.parent) == before


def test_what_the_host_writes_meanwhile_is_not_lost(config):
    def edit(text):
        config.write_text("the host's")
        return "ours"

    with pytest.raises(CannotLink, match="Run this again"):
        install(Plan(snippet="", edits={config: edit}))
    assert contents(config.parent) == {config: b"the host's"}


def test_a_symbolic_link_a_bom_and_line_endings_survive(config, tmp_path):
    real = tmp_path / "dotfiles.json"
    real.write_bytes(b'\xef\xbb\xbf{\r\n\t"ui": "\\ud83d"\r\n}')
    config.unlink()
    config.symlink_to(real)
    install(plan_for(config))
    assert config.is_symlink()
    assert real.read_bytes().startswith(b'\xef\xbb\xbf{\r\n\t"ui": "\\ud83d",\r\n\t"env"')


def test_an_earlier_backup_is_never_overwritten(config):
    original = config.read_bytes()
    linked(config)
    assert linked(config, token="another")["channels"]["agentmesh"]["token"] == "another"
    first, second = sorted(config.parent.glob("*.bak"))
    assert first.read_bytes() == original
    assert b"the-token" in second.read_bytes()


def test_the_model_never_has_both_the_plugins_tools_and_the_servers(config):
    def sources(settings):
        plugin = settings.get("plugins", {}).get("entries", {}).get("agentmesh", {}).get("enabled", False)
        return plugin, "agentmesh" in settings.get("channels", {}), sorted(settings["mcp"]["servers"])

    assert sources(linked(config, websocket_url=None)) == (False, False, ["agentmesh", "files"])
    assert sources(linked(config)) == (True, True, ["files"])
    assert sources(linked(config, websocket_url=None)) == (False, False, ["agentmesh", "files"])


@pytest.mark.parametrize(
    ("plugins", "allowed"),
    [({}, None), ({"allow": ["telegram"]}, ["telegram", "agentmesh"]), ({"enabled": False}, ["agentmesh"])],
)
def test_no_other_plugin_is_switched_on_or_off(config, plugins, allowed):
    config.write_text(json.dumps({"plugins": plugins}))
    assert json.loads(plan_for(config).snippet)["plugins"].get("allow") == allowed
    after = linked(config)["plugins"]
    assert (after.get("allow"), after.get("enabled", True)) == (allowed, True)
    assert after.get("slots") == ({"memory": "none"} if "enabled" in plugins else None)


def test_a_limited_profile_gets_the_tools_and_an_allow_list_is_left_to_its_owner(config):
    assert linked(config, {"tools": {"profile": "coding"}})["tools"]["alsoAllow"] == ["agentmesh__*"]
    own = {"profile": "coding", "allow": ["read"]}
    assert linked(config, {"tools": own})["tools"] == own


def test_acpx_keeps_an_agent_of_the_users_own(config):
    own = {"plugins": {"entries": {"acpx": {"config": {"agents": {"hermes": {"command": "hermes acp"}}}}}}}
    with pytest.raises(CannotLink, match="another 'hermes'"):
        linked(config, own, acp_commands={"hermes": ("agentmesh", "acp", "--agent", "hermes")})


def test_openclaws_variables_say_where_its_files_are(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("OPENCLAW_CONFIG_PATH", str(tmp_path / "claw.json"))
    plan = plan_for(None)
    assert list(plan.edits) == [tmp_path / "claw.json"]
    assert tmp_path / "state" / "skills" / "agentmesh" / "SKILL.md" in plan.files


def test_the_plugin_offers_the_meshs_tools(config):
    files = {path.name: text for path, text in plan_for(config).files.items()}
    assert json.loads(files["tools.json"]) == [attrs.asdict(spec) for spec in SPECS]
    declared = json.loads(files["openclaw.plugin.json"])["contracts"]["tools"]
    assert declared == [f"agentmesh__{spec.name}" for spec in SPECS]


def test_a_path_in_the_home_of_an_unknown_user_is_a_missing_file(config):
    done = rig_for(config).run("link", "claw", "--apply", "--host-config", "~no-such-user/a.json", expect=2)
    assert "~no-such-user/a.json. It is missing" in done.stderr
