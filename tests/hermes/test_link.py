"""What linking changes in a Hermes home, and what it refuses to."""

import json
from pathlib import Path

import attrs
import pytest

from agentmesh.hosting.tools import SPECS
from agentmesh.link import CannotLink, Linkable, Offer
from agentmesh_hermes import HermesAcp, HermesCli, HermesWs, yaml_edits

OFFER = Offer(
    agent="hermes",
    token="am1.the-token",
    http_url="http://127.0.0.1:8750",
    websocket_url="ws://127.0.0.1:8765/",
    command=("agentmesh",),
    skill="The skill.",
    timeout=900,
)
BY_MCP = attrs.evolve(OFFER, websocket_url=None)

HAND_WRITTEN = """\
# My Hermes
model:
    default: "big"     # the good one
    api_key: ~
onboarding: {profile_build: off}
persona: a long line that a writer
  has folded, 桐香

plugins:   # few of them
    # in order
    enabled:
    # the first
    -   notes
platforms:
    telegram: &bot
        enabled: True
    other: *bot
prompt: |
    Be brief.
# The end
"""


@pytest.fixture
def link(tmp_path):
    def edited(text, offer=OFFER, file="config.yaml"):
        return HermesAcp(home=tmp_path).link(offer).edits[tmp_path / file](text)

    return edited


def is_within(lines, others):
    remaining = iter(others)
    return all(line in remaining for line in lines)


@pytest.mark.parametrize("offer", [OFFER, BY_MCP], ids=["plugin", "mcp"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_every_line_of_the_file_stays_as_it_was(link, offer, newline):
    text = HAND_WRITTEN.replace("\n", newline)
    linked = link(text, offer)
    assert linked != text and is_within(text.splitlines(True), linked.splitlines(True))
    assert linked.count("\n") == linked.count(newline)
    assert link(linked, offer) == linked


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "\N{BYTE ORDER MARK}plugins:\n  disabled: []\n",
        "---\nmodel: x",
        "  model: x\n",
        "plugins:\nplatforms:   # none yet\nmodel: x\n",
        "plugins: null\nplatforms: ~ # none yet\n",
        "plugins: {}\nplatforms: {}\n",
        "plugins:\n  enabled: []\n",
        "plugins:\n  enabled:\n",
        "{}",
        json.dumps({"model": "x", "plugins": {"enabled": None}, "platforms": None}, indent=2),
        "platforms:\n  agentmesh:\n    enabled: false\n    extra: {url: 'ws://old/', timeout: 1}\n",
    ],
)
def test_the_file_comes_to_hold_what_is_printed(link, tmp_path, text):
    printed = yaml_edits.load(HermesAcp(home=tmp_path).link(OFFER).snippet)
    linked = yaml_edits.load(link(text))
    assert linked["plugins"]["enabled"] == printed["plugins"]["enabled"] == ["agentmesh"]
    assert linked["platforms"] == printed["platforms"]
    assert linked["platforms"]["agentmesh"]["extra"] == {"url": OFFER.websocket_url, "timeout": 900}
    assert linked.get("model") == yaml_edits.load(text).get("model")


@pytest.mark.parametrize("text", [HAND_WRITTEN, "plugins: {enabled: [notes]}"])
def test_other_plugins_stay_enabled(link, text):
    assert yaml_edits.load(link(text))["plugins"]["enabled"] == ["agentmesh", "notes"]


def test_a_json_file_stays_json(link):
    assert json.loads(link('{"model": "x"}'))["plugins"] == {"enabled": ["agentmesh"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model: x\napi_key: [sk-secret\n", "not valid YAML at line"),
        ("api_key: sk-secret\napi_key: sk-secret\n", "not valid YAML at line 2"),
        ("a: 1\n---\nb: 2\n", "not valid YAML"),
        ("api_key: !vault sk-secret\n", "not valid YAML"),
        ("- sk-secret\n", "holds no settings"),
        ("plugins: [notes]\n", "`plugins` should be a mapping"),
        ("plugins: {enabled: notes}\n", "`plugins.enabled` should be a list"),
        ("platforms: {agentmesh: {enabled: [1]}}\n", "should be a single value"),
        ("plugins: {disabled: [agentmesh]}\n", "`plugins.disabled` names agentmesh"),
        ("mine: &mine [notes]\nplugins:\n  enabled: *mine\n", "shared through an anchor"),
        ("mine: &mine\n  enabled: [notes]\nplugins:\n  <<: *mine\n", "shared through an anchor"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_refused_and_not_quoted(link, text, cause):
    with pytest.raises(CannotLink, match=cause) as refusal:
        link(text)
    assert "sk-secret" not in str(refusal.value)


def test_linking_one_way_switches_the_other_off(link):
    def switches(text):
        return [
            yaml_edits.load(text)[table]["agentmesh"]["enabled"] for table in ("platforms", "mcp_servers")
        ]

    by_plugin = link(link("", BY_MCP))
    assert switches(by_plugin) == [True, False]
    assert switches(link(by_plugin, BY_MCP)) == [False, "${AGENTMESH_LINKED_MCP}"]


def test_the_variables_replace_older_ones_and_yield_to_the_environment(link):
    linked = link("# keys\r\nexport AGENTMESH_TOKEN = old\r\nMY_AGENTMESH_URL=mine", file=".env")
    assert linked == (
        "# keys\r\nexport AGENTMESH_TOKEN=${AGENTMESH_TOKEN:-am1.the-token}\r\nMY_AGENTMESH_URL=mine\r\n"
        "AGENTMESH_URL=${AGENTMESH_URL:-http://127.0.0.1:8750}\r\n"
    )
    assert link(linked, file=".env") == linked


@pytest.mark.parametrize("offer", [OFFER, BY_MCP], ids=["plugin", "mcp"])
def test_only_the_env_file_gets_the_token(link, tmp_path, offer):
    plan = HermesCli(home=tmp_path).link(offer)
    assert not any(offer.token in text for text in (link("", offer), *plan.files.values()))
    assert offer.token in plan.snippet
    assert (tmp_path / "plugins/agentmesh/plugin.yaml" in plan.files) == (offer is OFFER)


def test_the_plugin_offers_the_meshs_tools(tmp_path):
    specs = HermesCli(home=tmp_path).link(OFFER).files[tmp_path / "plugins/agentmesh/tools.json"]
    assert json.loads(specs) == [attrs.asdict(spec) for spec in SPECS]


@pytest.mark.parametrize(
    ("connector", "named", "config"),
    [
        (HermesAcp(home="/srv/h", env={"HERMES_HOME": "/other"}), None, "/srv/h/config.yaml"),
        (HermesCli(env={"HERMES_HOME": "/other"}), None, "/other/config.yaml"),
        (HermesCli(env={"HOME": "/home/bob"}), None, "/home/bob/.hermes/config.yaml"),
        (HermesWs(token="t"), None, "/home/ann/.hermes/config.yaml"),
        (HermesWs(token="t"), Path("/srv/h/config.yaml"), "/srv/h/config.yaml"),
    ],
)
def test_each_type_links_the_home_that_its_hermes_uses(monkeypatch, connector, named, config):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.delenv("HERMES_HOME", raising=False)
    assert isinstance(connector, Linkable)
    plan = connector.link(attrs.evolve(OFFER, host_config=named))
    assert list(plan.edits) == [Path(config), Path(config).with_name(".env")]


@pytest.mark.parametrize(
    ("active", "keys", "home"),
    [
        ("work\n", {}, ".hermes/profiles/work"),
        ("Work\r\n", {"home": "~/.hermes"}, ".hermes/profiles/work"),
        ("default", {}, ".hermes"),
        ("", {}, ".hermes"),
        ("../elsewhere", {}, ".hermes"),
        ("work", {"home": "~/.hermes/profiles/play"}, ".hermes/profiles/play"),
        ("work", {"home": "~/other"}, "other"),
        ("work", {"command": "hermes -p play"}, ".hermes/profiles/play"),
        ("work", {"command": "hermes --profile=default"}, ".hermes"),
        ("", {"command": "ssh -p 22 there hermes"}, ".hermes"),
    ],
)
def test_it_links_the_profile_that_hermes_will_use(tmp_path, monkeypatch, active, keys, home):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("HERMES_HOME", raising=False)
    (tmp_path / ".hermes").mkdir()
    (tmp_path / ".hermes/active_profile").write_text(active)
    keys = keys | {key: keys[key].split() for key in keys.keys() & {"command"}}
    for connector in [HermesAcp(**keys), HermesCli(**keys), *[HermesWs(token="t")] * (not keys)]:
        assert next(iter(connector.link(OFFER).edits)) == tmp_path / home / "config.yaml"


def test_a_home_that_is_missing_or_on_another_machine_is_not_made_up(tmp_path):
    remote = HermesWs(url="wss://hermes.example.org", user="ann", password="p")
    for connector, cause in ((HermesAcp(home=tmp_path / "typo"), "no folder"), (remote, "another machine")):
        edit, _ = connector.link(OFFER).edits.values()
        with pytest.raises(CannotLink, match=cause):
            edit("")


def test_acpx_is_refused(tmp_path):
    with pytest.raises(CannotLink, match="for OpenClaw"):
        HermesAcp(home=tmp_path).link(attrs.evolve(OFFER, acp_commands={}))
