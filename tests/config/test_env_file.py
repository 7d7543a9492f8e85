import os
from unittest import mock

import pytest

from agentmesh.builtin.acp import gemini
from agentmesh.builtin.acp.dialect import Launch
from agentmesh.config import env_file, load_config
from agentmesh.doctor.env_file import findings
from agentmesh.errors import ConfigError
from agentmesh.hosting.context import ConnectorContext
from agentmesh.redaction import redact

TOML = """
[nats]
url = "nats://127.0.0.1:1"
token = "${BUS}"

[agents.cat]
type = "command"
command = ["cat"]
"""
SECRET = "s3cret-of-the-bus"


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ), mock.patch.dict(env_file._lent):
        yield


@pytest.fixture
def load(tmp_path):
    def load(env, toml=TOML, folder=tmp_path, **options):
        folder.mkdir(exist_ok=True)
        (folder / "mesh.toml").write_text(toml)
        (folder / ".env").write_bytes(env if isinstance(env, bytes) else env.encode())
        return load_config(folder, **options)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_it_is_read_however_it_was_saved(load, encoding, end):
    assert load(f"BUS=clé{end}# é{end}{end}OTHER=1".encode(encoding)).nats.token == "clé"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("export BUS=abc", "abc"),
        ('  BUS = "abc"  # why', "abc"),
        ("BUS\u00a0=\u00a0abc\u00a0", "abc"),
        ("BUS=a#b=c ", "a#b=c"),
        ("BUS=old\nBUS=new", "new"),
        ("BUS=${OLD}\nBUS=new", "new"),
        ("BUS=$2b$12$A/B", "$2b$12$A/B"),
        ("BUS=pa$HOME$$1$", "pa$HOME$$1$"),
        ('BUS="pa$HOME"', "pa$HOME"),
        ("BUS='${HOME} $(id) # x'", "${HOME} $(id) # x"),
    ],
)
def test_a_value_is_taken_as_it_was_typed(load, line, value):
    assert load(line).nats.token == value


@pytest.mark.parametrize(
    "line",
    [SECRET, *(form % SECRET for form in ('A="%s', "A: %s", "set A=%s", "$env:A='%s'", "A＝%s", "A=%s\0"))],
)
def test_a_wrong_line_is_named_by_its_number_alone(load, tmp_path, line):
    with pytest.raises(ConfigError) as raised:
        load(f"BUS=fine\n\n\n{line}\n")
    [problem] = raised.value.problems
    assert problem.startswith(f"{tmp_path / '.env'}, line 4: expected NAME=value")
    assert SECRET not in problem and "***" not in problem


@pytest.mark.parametrize("theirs", [b"OURS=1\nkey: value", b"OURS=1\nKEY=cl\xe9"])
def test_another_programs_file_stops_no_mesh_that_needs_nothing_from_it(load, tmp_path, caplog, theirs):
    os.environ["BUS"] = "abc"
    assert load(theirs).nats.token == "abc"
    assert "OURS" not in os.environ
    assert "None of .env is used" in caplog.text and "line 2" in caplog.text
    [finding] = findings(tmp_path / "mesh.toml")
    assert finding.level == "warning" and "line 2" in finding.message


def test_a_file_that_breaks_later_is_not_said_to_be_unused(load, caplog):
    os.environ["BUS"] = "abc"
    load("OURS=1")
    load("OURS=2\nkey: value")
    assert os.environ["OURS"] == "1"
    assert "gave earlier stay" in caplog.text and "None of" not in caplog.text


@pytest.mark.parametrize(
    "value", ["a${HOME}", "$HOME/.codex", "/bin:$PATH", "$OTHER", '"$(cat token)"', "“abc”"]
)
def test_an_unclear_value_is_a_mistake_only_where_it_is_needed(load, value):
    with pytest.raises(ConfigError, match=r"nats.token: .*\.env, line 2: the value of BUS "):
        load(f"\nBUS={value}")
    load(f"BUS=abc\nTHEIRS={value}")
    assert "THEIRS" not in os.environ


def test_a_file_that_is_not_text_is_refused_and_a_folder_is_passed_over(load, tmp_path):
    with pytest.raises(ConfigError, match=r"\.env is not UTF-8 text \(at line 2\)"):
        load("\nBUS=clé".encode("cp1252"))
    (tmp_path / ".env").unlink()
    (tmp_path / ".env").mkdir()
    os.environ["BUS"] = "abc"
    assert load_config(tmp_path).nats.token == "abc"


def test_the_environment_wins_also_when_it_is_set_later(load):
    load("BUS=file")
    os.environ["BUS"] = "shell"
    assert load("BUS=file").nats.token == load("").nats.token == os.environ["BUS"] == "shell"


def test_each_load_sees_the_file_as_it_now_is_and_a_failed_one_changes_nothing(load):
    assert load("BUS=one\nGONE=1").nats.token == "one"
    assert load("BUS=two").nats.token == "two"
    with pytest.raises(ConfigError, match="BUS is not set"):
        load("NEW=1")
    assert [os.environ.get(name) for name in ("BUS", "GONE", "NEW")] == ["two", None, None]


def test_one_mesh_never_takes_the_variables_of_another(load, tmp_path):
    load("BUS=first")
    with pytest.raises(ConfigError, match="BUS is not set"):
        load("", folder=tmp_path / "second")


def test_a_tilde_is_the_home_folder_only_in_a_place_that_programs_get(load):
    os.environ["HOME"] = "/home/ann"
    os.environ.pop("CODEX_HOME", None)
    load("BUS=~/secret\nCODEX_HOME=~/.codex")
    assert (os.environ["BUS"], env_file.inheritable()["CODEX_HOME"]) == ("~/secret", "/home/ann/.codex")


def test_gemini_gets_a_blank_for_each_line_that_is_not_meant_for_it(tmp_path):
    (path := tmp_path / ".env").write_text("MY-BOT.1=1\nwrong line\nUNCLEAR=${A}\nNAMED=2\nGEMINI_API_KEY=3")
    launch = Launch(["npx", "@google/gemini-cli@latest", "--acp"], tmp_path, {"NAMED": "2"})
    assert gemini.is_gemini(launch.command) and not gemini.is_gemini(["codex-acp"])
    assert gemini.shielded(launch, path).env == {"MY-BOT.1": "", "UNCLEAR": "", "NAMED": "2"}
    assert gemini.shielded(launch, tmp_path / "none") == launch


def test_a_client_leaves_the_environment_alone(load):
    before = dict(os.environ)
    assert load("BUS=abc", only=()).nats.token == "abc"
    assert os.environ == before


def test_a_handler_has_the_variables_when_it_is_imported(load, tmp_path):
    (tmp_path / "needs_a_key.py").write_text("import os\nos.environ['MODEL_KEY']\ndef reply(turn): ...")
    toml = '[agents.a]\ntype = "python"\nhandler = "needs_a_key:reply"'
    assert load("MODEL_KEY=1\nAGENTMESH_TOKEN=of-a-host", toml).agents["a"].connector
    assert "AGENTMESH_TOKEN" not in os.environ


def test_secrets_are_redacted_and_kept_from_children_even_of_an_earlier_load(load, tmp_path):
    os.environ["FROM_THE_SHELL"] = "1"
    config = load("BUS=named-by-the-file\nFTP_PROXY=http://127.0.0.1:1")
    context = ConnectorContext(name="cat", config=config, root=tmp_path, options=config.agents["cat"].options)
    load("BUS=named-by-the-file\nFTP_PROXY=http://127.0.0.1:1\nOLD_TOKEN=named-by-nothing\nDSN=plain-words")

    names = {"BUS", "FTP_PROXY", "OLD_TOKEN", "DSN", "FROM_THE_SHELL"}
    assert names & context.environment().keys() == {"FTP_PROXY", "FROM_THE_SHELL"}
    assert redact("named-by-the-file named-by-nothing plain-words") == "*** *** plain-words"
