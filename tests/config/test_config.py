import json
import os
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

from agentmesh import settings
from agentmesh.config import build, check_config, check_name, find_config, load_config
from agentmesh.config.discovery import connector_types, load_connector, type_of
from agentmesh.config.model import AgentEntry, Config
from agentmesh.errors import ConfigError
from agentmesh.redaction import redact
from agentmesh.settings import AgentOptions, Match, MeshSettings, Route

PLUGIN = """
from __future__ import annotations
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal
import attrs
from agentmesh import values
from agentmesh.connector import AgentConnector, ChannelConnector, ChannelTraits
from agentmesh.errors import ConfigError
if TYPE_CHECKING:
    from nowhere import Client

def a_token(value):
    if value is not None and " " in value:
        raise ValueError(f"{value!r} holds a space")
    return value

@attrs.frozen
class Mount:
    source: Path
    label: str = ""

@attrs.define(kw_only=True)
class Echo(AgentConnector):
    token: str | None = attrs.field(default=None, converter=a_token, repr=False)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    style: Literal["plain", "loud"] = "plain"
    size: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    wait: float = attrs.field(default=1.0, converter=values.seconds)
    fast: bool = False
    home: Path | None = None
    command: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    script: str = ""
    client: Client = attrs.field(init=False, default=None)

    def verify(self, base_dir):
        if self.script and not (base_dir / self.script).exists():
            raise ConfigError(f"there is no {self.script}")

    async def take_turn(self, turn):
        return turn.text

@attrs.define(kw_only=True)
class Room(ChannelConnector):
    traits = ChannelTraits(chosen_ids=True)
    port: int

    async def listen(self, inbox): ...
    async def send(self, message): ...
"""
ENTRY_POINTS = """
[agentmesh.connectors]
parrot = sample_plugin:Echo
room = sample_plugin:Room
broken = sample_missing:Thing
odd = sample_plugin:Mount
"""
AGENT = '[agents.hermes]\ntype = "parrot"\n'
BOT = '[channels.bot]\ntype = "telegram"\ntoken = "1:abcdefgh"\n'
ROOM = '[channels.family]\ntype = "room"\nport = 1\n'
SHARED = '[nats]\nurl = "nats://127.0.0.1:4222"\n'
SCHEDULE = '[[schedules]]\nagent = "hermes"\ntext = "hi"\n'


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    """A third party's package, installed."""
    site = tmp_path / "site"
    (info := site / "sample_plugin-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: sample-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "sample_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(site)
    monkeypatch.delenv("UNSET", raising=False)
    # Secrets are registered for the whole process.
    monkeypatch.setattr("agentmesh.redaction._secrets", [])
    yield site
    sys.modules.pop("sample_plugin", None)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (path := tmp_path / "mesh.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, **options)

    return load


@pytest.fixture
def problems(load):
    def problems(text, **options):
        with pytest.raises(ConfigError) as caught:
            load(text, **options)
        return caught.value.problems

    return problems


def test_an_empty_file_gives_the_defaults(load, tmp_path):
    assert load("") == Config(
        path=tmp_path / "mesh.toml", mesh=MeshSettings(state_dir=tmp_path / ".agentmesh")
    )


def test_a_whole_file_is_read(load, tmp_path):
    config = load(f"""
        [mesh]
        state_dir = "state"
        cooldown = "2m"
        [http]
        {AGENT}
        aliases = "桐香"
        workspace = "work"
        may_post = ["family:-100:7"]
        home = "~/h"
        command = ["a", "b"]
        mounts = [{{ source = "data", label = "$${{LITERAL}}" }}]
        {ROOM}
        agent = "hermes"
        [[routes]]
        match = {{ account = "family", chat = -100 }}
        agent = "hermes"
        {SCHEDULE}
        cron = "0 9 * * 1-5"
        [identities]
        ann = ["telegram:42", 77]
    """)
    hermes = config.agents["hermes"]
    assert (config.mesh.state_dir, config.mesh.cooldown) == (tmp_path / "state", 120)
    assert config.http == settings.HttpSettings()
    assert hermes.options == AgentOptions(
        aliases=["桐香"], workspace=tmp_path / "work", may_post="family:-100:7"
    )
    assert (hermes.connector.home, hermes.connector.command) == (Path.home() / "h", ("a", "b"))
    assert attrs.astuple(hermes.connector.mounts[0]) == (tmp_path / "data", "${LITERAL}")
    assert config.channels["family"].connector.port == 1
    assert config.routes == (Route(match=Match(account="family", chat="-100"), agent="hermes"),)
    assert config.schedules[0].cron == "0 9 * * 1-5"
    assert config.identities == {"ann": ("telegram:42", "77")}


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        ("[agent.a]", "agent", "Did you mean 'agents'?"),
        ("max_hops = 3", "max_hops", "under [mesh]"),
        ("mesh = 3", "mesh", "expected a table"),
        ("[mesh]\nmax_hop = 3", "mesh.max_hop", "Did you mean 'max_hops'?"),
        ('[mesh]\nmax_hops = "3"', "mesh.max_hops", "expected a whole number, got '3'"),
        ("[mesh]\nmax_hops = true", "mesh.max_hops", "expected a whole number, got true"),
        ("[mesh]\nmax_turns = 0", "mesh.max_turns", "at least 1"),
        ("[mesh]\nretention = 0", "mesh.retention", "above zero"),
        ("[mesh]\nretention = 1e300", "mesh.retention", "at most"),
        ('[mesh]\ncooldown = "soon"', "mesh.cooldown", '"30m"'),
        ('[mesh]\nname = "a.b"', "mesh.name", "ASCII letters"),
        ('[mesh]\nsession = "per_peer"', "mesh.session", "Did you mean 'per-peer'?"),
        ('[mesh]\nstate_dir = "C:\\temp"', "mesh.state_dir", "single quotes"),
        ('[mesh]\nstate_dir = ""', "mesh.state_dir", "expected a path"),
        ('[http]\nlisten = "localhost"', "http.listen", "127.0.0.1:8750"),
        ('[http]\ntoken = ""', "http.token", "expected some text"),
        ('[nats]\nurl = "http://127.0.0.1"', "nats.url", "nats://"),
        (SHARED + 'user = "ann"', "nats.password", "user needs it"),
        ("[nats]\nreplicas = 3", "nats.replicas", "single node"),
        (SHARED + 'listen = ":4222"', "nats.listen", "Remove one"),
        ('[nats]\nlisten = ":4222"\ntls_cert = "c"\ntls_key = "k"', "nats.token", "token and TLS"),
        ('[nats]\nlisten = ":1"\ntls_cert = "c"\ntls_key = "k"\ntoken = "${UNSET}"', "nats.token", "not set"),
        ('[agents]\ntype = "parrot"', "agents", "[agents.NAME]"),
        ("[agents.a]", "agents.a.type", "missing; expected one of"),
        ('[agents.a]\ntype = "parot"', "agents.a.type", "Did you mean 'parrot'?"),
        ('[agents.a]\ntype = "room"', "agents.a.type", "[channels.NAME]"),
        ('[agents.a]\ntype = "broken"', "agents.a.type", "No module named 'sample_missing'"),
        ('[agents.a]\ntype = "odd"', "agents.a.type", "not a subclass"),
        ('[agents."a b"]\ntype = "parrot"', "agents.'a b'", "letters, digits"),
        ('[channels.c]\ntype = "room"', "channels.c.port", "missing; expected a whole number"),
        ('[channels.agent]\ntype = "room"\nport = 1', "channels.agent", "share sessions"),
        (AGENT + 'stile = "loud"', "agents.hermes.stile", "Did you mean 'style'?"),
        (AGENT + "client = 1", "agents.hermes.client", "unknown key"),
        (AGENT + 'style = "lowd"', "agents.hermes.style", "Did you mean 'loud'?"),
        (AGENT + "size = 0", "agents.hermes.size", "must be > 0"),
        (AGENT + "fast = 1", "agents.hermes.fast", "true or false"),
        (AGENT + 'command = "a b"', "agents.hermes.command", "expected a list"),
        (AGENT + 'command = ["a", 1]', "agents.hermes.command", "in item 2"),
        (AGENT + 'command = ["C:\\tools"]', "agents.hermes.command", "single quotes"),
        (AGENT + "mounts = [{}]", "agents.hermes.mounts.source", "missing"),
        (AGENT + 'script = "x.py"', "agents.hermes", "there is no x.py"),
        (AGENT + 'token = "${UNSET}"', "agents.hermes.token", "UNSET is not set"),
        (AGENT + 'description = "${oops"', "agents.hermes.description", "write $${"),
        (AGENT + "timeout = 0", "agents.hermes.timeout", "above zero"),
        (AGENT + 'triggers = [" "]', "agents.hermes.triggers", "characters"),
        (AGENT + 'aliases = ["a\u00a0b"]', "agents.hermes.aliases", "ordinary spaces"),
        (AGENT + 'aliases = ["@h"]', "agents.hermes.aliases", "no @"),
        (AGENT + 'may_call = ["claw"]', "agents.hermes.may_call", "no agent named 'claw'"),
        (AGENT + 'may_post = ["family"]', "agents.hermes.may_post", "channel:chat"),
        (ROOM + AGENT + 'may_post = ["famly:1"]', "agents.hermes.may_post", "Did you mean 'family'?"),
        (AGENT + '[agents.Hermes]\ntype = "parrot"', "agents.Hermes", "same name"),
        (AGENT + ROOM.replace("family", "hermes"), "channels.hermes", "same name"),
        (AGENT + '[agents.b]\ntype = "parrot"\naliases = ["HERMES"]', "agents.b.aliases", "already stands"),
        (
            AGENT + 'triggers = "h:"\n[agents.b]\ntype = "parrot"\ntriggers = "H："',
            "agents.b.triggers",
            "already",
        ),
        (AGENT + 'aliases = "h"\n' + ROOM + 'agent = "h"', "channels.family.agent", "is an alias"),
        (AGENT + "enabled = false\n" + ROOM + 'agent = "hermes"', "channels.family.agent", "enabled = false"),
        (AGENT + ROOM + 'agent = "hermes"\nmay_call = []', "channels.family.may_call", "own agent"),
        (SHARED + AGENT + ROOM + 'agent = "hermse"', "channels.family.agent", "Did you mean 'hermes'?"),
        ("[routes]", "routes", "[[routes]]"),
        (AGENT + '[[routes]]\nagent = "hermes"\nmatch = { chats = 1 }', "routes[1].match.chats", "'chat'"),
        (AGENT + SCHEDULE + 'cron = "61 * * * *"', "schedules[1].cron", "bad minute"),
        (
            AGENT + SCHEDULE + 'cron = "0 0 * * *"\ntimezone = "Mars"',
            "schedules[1].timezone",
            "Asia/Shanghai",
        ),
        (AGENT + SCHEDULE + 'cron = "0 0 * * *"\nto = "x:1"', "schedules[1].to", "no channel named 'x'"),
        ('[identities]\nann = "api:1"\nbob = "api:1"', "identities.bob", "belongs to 'ann'"),
        ('[identities]\nann = "api:1"\nbob = 1', "identities.ann", "also 'bob'"),
        ('[identities]\nann = "api: 1"', "identities.ann", "channel:id"),
        (BOT + '[identities]\nann = "bot:42"', "identities.ann", "its type, 'telegram'"),
        (
            AGENT + BOT + '[[routes]]\nagent = "hermes"\nmatch = { channel = "bot" }',
            "routes[1].match.channel",
            "its type, 'telegram'",
        ),
    ],
)
def test_a_mistake_is_reported_once_with_its_key_and_cure(problems, text, key, words):
    (problem,) = problems(text)
    assert problem.startswith(f"{key}: ")
    assert words in problem


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("OPENCLAW_TOKEN", '`export OPENCLAW_TOKEN="$(agentmesh init --secret OPENCLAW_TOKEN)"`'),
        ("OPENCLAW_PASSWORD", '`export OPENCLAW_PASSWORD="$(agentmesh init --secret OPENCLAW_PASSWORD)"`'),
        ("SOME_BOT_TOKEN", "Set it, or add the line SOME_BOT_TOKEN=... to .env beside mesh.toml."),
        ("SOME_FOLDER", ".env beside mesh.toml, or write ${SOME_FOLDER:-default}."),
    ],
)
def test_an_unset_variable_gets_the_cure_that_fits_it(problems, monkeypatch, name, cure):
    monkeypatch.delenv(name, raising=False)
    (problem,) = problems(f'{AGENT}token = "${{{name}}}"')
    assert cure in problem


def test_all_mistakes_are_reported_together(problems):
    found = problems(f"""
        [mesh]
        max_hops = 0
        {AGENT}
        size = 0
        fast = "x"
        may_call = ["nobody"]
        [[routes]]
        agent = "hermes"
        [[routes]]
        match = {{}}
        agent = "nobody"
    """)
    assert {problem.partition(": ")[0] for problem in found} == {
        "mesh.max_hops",
        *(f"agents.hermes.{key}" for key in ("size", "fast", "may_call")),
        "routes[1].match",
        "routes[2].agent",
    }


def test_other_processes_may_bring_agents_to_a_shared_server(load):
    config = load(SHARED + '[agents.worker1]\ntype = "parrot"\nmay_call = ["worker2", "poet"]')
    assert config.agents["worker1"].options.may_call == ("worker2", "poet")


def test_a_disabled_connector_is_left_out_with_the_permissions_that_name_it(load):
    config = load(f"""
        {AGENT}
        may_call = ["off"]
        may_post = ["family:1"]
        [agents.off]
        type = "broken"
        enabled = "${{UNSET:-false}}"
        token = "${{UNSET}}"
        {ROOM}
        enabled = false
        [[routes]]
        match = {{ account = "family" }}
        agent = "hermes"
    """)
    assert (list(config.agents), config.channels, config.routes) == (["hermes"], {}, ())
    assert config.agents["hermes"].options == AgentOptions(may_call=())
    check_config(config)


def test_variables_give_text_numbers_and_booleans(load, monkeypatch):
    for name, value in {"N": "3\r\n", "B": "True", "EMPTY": "", "RAW": "${N}"}.items():
        monkeypatch.setenv(name, value)
    hermes = load(
        AGENT
        + 'size = "${N}"\nwait = "${N}m"\nfast = "${B}"\nstyle = "${EMPTY:-loud}"\ntimeout = "${UNSET:-9}"\n'
        + 'command = ["${N}", "$${N} $N $$", "${RAW}"]'
    ).agents["hermes"]
    echo = hermes.connector
    assert (echo.size, echo.wait, echo.fast, echo.style, hermes.options.timeout) == (3, 180, True, "loud", 9)
    assert echo.command == ("3", "${N} $N $$", "${N}")
    assert {type(text) for text in (echo.style, *echo.command)} == {str}


def test_a_connector_that_runs_elsewhere_needs_no_variables(load):
    elsewhere = """
        [agents.far]
        type = "not-installed"
        token = "${UNSET}"
        timeout = "${UNSET}"
        description = "${UNSET:-Far away}"
        may_call = "${UNSET}"
    """
    config = load(AGENT + elsewhere, only=["hermes"])
    assert config.agents["hermes"].connector is not None
    options = AgentOptions(description="Far away", may_call=())
    assert config.agents["far"] == AgentEntry(
        name="far", type="not-installed", options=options, connector=None
    )


def test_a_client_imports_no_connector(load):
    config = load('[http]\ntoken = "${UNSET}"\n' + AGENT + 'token = "${UNSET}"\n' + ROOM, only=())
    assert [entry.connector for entry in (*config.agents.values(), *config.channels.values())] == [None, None]
    assert "sample_plugin" not in sys.modules


def test_an_unknown_name_in_only_is_a_mistake(problems):
    assert "Did you mean 'hermes'?" in problems(AGENT, only=["hermse"])[0]


def test_secrets_are_registered_and_their_variables_listed(load, monkeypatch):
    for name in ("HERE", "INNER", "FAR", "PLAIN", "COUNT"):
        monkeypatch.setenv(name, f"value-of-{name}")
    monkeypatch.setenv("URL", "nats://127.0.0.1:4222")
    text = f"""
        [nats]
        url = "${{URL}}"
        token = "written-in-the-file"
        {AGENT}
        token = "${{HERE}}"
        description = "${{PLAIN}}"
        env = {{ A = "${{INNER}}", PATH = "${{PATH}}", MODEL = "a-plain-model" }}
        [agents.far]
        type = "other"
        api_key = "${{FAR}}"
        max_tokens = "${{COUNT}}"
    """
    assert load(text, only=["hermes"]).secret_variables == {"HERE", "INNER", "FAR"}
    assert redact("value-of-HERE value-of-INNER value-of-FAR written-in-the-file") == "*** *** *** ***"
    plain = "nats://127.0.0.1:4222 value-of-PLAIN a-plain-model " + os.environ["PATH"]
    assert redact(plain) == plain


def test_a_nats_url_with_credentials_is_a_secret(load, monkeypatch):
    monkeypatch.setenv("URL", "nats://ann:open-sesame@127.0.0.1")
    assert load('[nats]\nurl = "${URL}"').secret_variables == {"URL"}
    assert redact("open-sesame") == "***"


@pytest.mark.parametrize(
    "text",
    [
        AGENT + 'token = "9 731"',
        AGENT + "token = 731",
        AGENT + 'tokn = "731"',
        AGENT + "env = { KEY = 731 }",
        AGENT + "token = abc731",
        '[nats]\npassword = ["731"]',
        '[nats]\nurl = "http://ann:731@127.0.0.1"',
        '[mesh]\nmax_hops = "abc731"\n[http]\ntoken = "abc731"',
    ],
)
def test_no_message_shows_a_secret(problems, tmp_path, text):
    assert "731" not in "\n".join(problems(text)).replace(str(tmp_path), "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(load, encoding, line_end):
    text = (AGENT + 'instructions = """桐\n香"""\n').replace("\n", line_end)
    assert load(text.encode(encoding)).agents["hermes"].options.instructions == "桐\n香"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("opening", ["\ufeff", "\ufeff#桐\n", "#桐\n", "#一\n", "\n", "# 桐\n"])
def test_the_first_characters_make_no_difference(load, encoding, opening):
    assert list(load((opening + AGENT).encode(encoding)).agents) == ["hermes"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('[mesh]\nname = "café"'.encode("cp1252"), "not UTF-8 text (at line 2)"),
        ('[mesh]\nname = "桐"'.encode("shift_jis"), "not UTF-8 text (at line 2)"),
        (b"\xef\xbb\xbf#\n\n\xe9", "not UTF-8 text (at line 3)"),
        ("\ufeff[mesh]\n#".encode("utf-16-le")[:-1], "not UTF-16-LE text (at line 2)"),
    ],
)
def test_another_encoding_is_named_as_the_cause(problems, data, cause):
    (problem,) = problems(data)
    assert cause in problem and "Save it as UTF-8" in problem


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("name = “x”".encode(), "curly quotes"),
        ('name = "x”'.encode(), "curly quotes"),
        ('a = ["x"，"y"]'.encode(), "full-width"),
        ('name\u00a0= "x"'.encode(), "Retype its spaces"),
        (rb'state_dir = "C:\Users\ann"', "single quotes"),
        ("[agents.桐香]".encode(), "in quotes"),
        (b"log_text = True", "lower case"),
        (b"cooldown = 15m", "in quotes"),
        (b"```toml", "backticks"),
        (b"name: x", "key = value"),
        (b"[mesh]", "only once"),
        ('name = "桐香"'.encode("gbk"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_is_not_toml_gets_its_line_and_a_cure(problems, line, cure):
    (problem,) = problems(b"[mesh]\n" + line + b"\n")
    assert "line 2" in problem
    assert cure in problem


def test_the_file_is_found_by_argument_then_variable_then_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTMESH_CONFIG", raising=False)
    with pytest.raises(ConfigError, match="agentmesh init"):
        find_config(None)
    for name in ("mesh.toml", "a.toml", "b.toml"):
        (tmp_path / name).touch()
    assert find_config(None) == find_config(tmp_path) == tmp_path / "mesh.toml"
    monkeypatch.setenv("AGENTMESH_CONFIG", "a.toml")
    assert (find_config(None), find_config("b.toml")) == (tmp_path / "a.toml", tmp_path / "b.toml")
    monkeypatch.setenv("AGENTMESH_CONFIG", "gone.toml")
    with pytest.raises(ConfigError, match="AGENTMESH_CONFIG"):
        find_config(None)


def test_build_takes_python_values_as_they_are():
    keys = {"workspace": Path("w"), "aliases": ("a",), "may_call": None, "description": "${UNSET}"}
    assert build(AgentOptions, keys, "poet") == AgentOptions(**keys)
    assert build(AgentOptions, {"may_call": iter(["a"])}, "poet").may_call == ("a",)
    route = Route(match=Match(chat=1), agent="a")
    for match in (route.match, {"chat": 1}):
        assert build(Route, {"match": match, "agent": "a"}, "route") == route


def test_build_is_as_strict_as_the_file():
    with pytest.raises(ConfigError) as caught:
        build(MeshSettings, {"max_hop": 1, "max_turns": 0, "log_text": None}, "Mesh")
    keys = [problem.partition(": ")[0] for problem in caught.value.problems]
    assert keys == ["Mesh.max_hop", "Mesh.max_turns", "Mesh.log_text"]


def test_a_mesh_built_in_code_is_cross_checked():
    with pytest.raises(ConfigError, match=r"routes\[1\].agent: there is no agent named 'a'"):
        check_config(Config(routes=(Route(match=Match(), agent="a"),)))


@pytest.mark.parametrize("name", ["", "a b", "a.b", "a:b", "a/b", "a\n", "Mesh", "x" * 65])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ConfigError, match=r"^here: "):
        check_name(name, "here")


@pytest.mark.parametrize("name", ["a", "Code_Bot-2", "桐香", "सहायक"])
def test_a_name_may_be_in_any_script(load, name):
    assert list(load(f'[agents."{name}"]\ntype = "parrot"').agents) == [name]


def test_a_connectors_type_is_its_entry_point_or_its_class():
    echo = load_connector("parrot")
    assert {"parrot", "python", "telegram"} <= set(connector_types())
    assert type_of(echo()) == "parrot"
    assert type_of(type("Louder", (echo,), {})()) == "louder"


def test_finding_a_type_imports_no_other_connector(plugin):
    program = (
        "import json, sys, sample_plugin; from agentmesh.config.discovery import type_of;"
        "name = type_of(sample_plugin.Echo());"
        "print(json.dumps([name, [m for m in sys.modules if m.startswith('agentmesh_')]]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", program], cwd=plugin, capture_output=True, check=True
    ).stdout
    assert json.loads(output) == ["parrot", []]


def test_the_reference_lists_every_common_key():
    page = (Path(__file__).parents[2] / "docs/reference/mesh-toml.md").read_text(encoding="utf-8")
    tables = (
        "MeshSettings",
        "NatsSettings",
        "HttpSettings",
        "AgentOptions",
        "ChannelOptions",
        "Route",
        "Schedule",
    )
    keys = {field.name for table in tables for field in attrs.fields(getattr(settings, table))}
    assert keys - set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set()
