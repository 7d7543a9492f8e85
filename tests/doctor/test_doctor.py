import json
import os
import re
from functools import partial

import anyio
import attrs
import pytest

from agentmesh import Mesh
from agentmesh.config import load_config
from agentmesh.config.model import AgentEntry
from agentmesh.connector import AgentConnector, ConnectorError, Finding, register_secret
from agentmesh.doctor import examine
from agentmesh.settings import AgentOptions
from tests.cli.household import isolated_rig, put
from tests.cli.meshes import HTTP, agent, program
from tests.cli.terminal import on_terminal
from tests.servers import Server, free_port
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import ANN
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENCLAW_", "HERMES_", "TELEGRAM_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
async def telegram():
    async with FakeTelegram().serving() as server:
        yield server


@pytest.fixture
def bot(telegram):
    return telegram.bot("alpha_bot")


@pytest.fixture
def bot_table(telegram, bot):
    def table(name="family", **keys):
        keys = {"type": "telegram", "token": bot.token, "base_url": telegram.url, "allow": [ANN["id"]]} | keys
        return f"[channels.{name}]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())

    return table


@pytest.fixture
def troubles(tmp_path):
    """The warnings and errors of a mesh.toml as (subject, finding). Each must have a cure."""

    async def find(toml=None, connectors=None, timeout=60):
        config = load_config(tmp_path / "mesh.toml" if toml is None else put(tmp_path / "mesh.toml", toml))
        entry = partial(AgentEntry, type="test", options=AgentOptions())
        added = {name: entry(name=name, connector=each) for name, each in (connectors or {}).items()}
        reports = await examine(attrs.evolve(config, agents=config.agents | added), timeout=timeout)
        assert all(report.findings for report in reports)
        found = [(r.subject, finding) for r in reports for finding in r.findings if finding.level != "ok"]
        assert all(finding.cure for _, finding in found)
        return found

    return find


class Checked(AgentConnector):
    def __init__(self, check):
        self.check = check

    async def take_turn(self, turn):
        raise AssertionError("doctor runs no turn")


def test_an_error_comes_with_its_cure_and_exit_code_4(tmp_path):
    rig = isolated_rig(tmp_path, agent("echo") + program("absent", "./[red]no\x1b[2Jne"))
    done = rig.run("doctor", expect=4)
    assert re.search(r"^nats\n  ok +The embedded server is nats-server \d", done.stdout)
    assert re.search(r"agents.absent\n  error .*\[red\]no.x1b.*\n    cure: +\w", done.stdout)
    assert done.stdout.endswith("1 error, 0 warnings.\n")
    assert "\x1b" not in done.stdout and done.stderr == ""


def test_json_holds_only_what_was_asked_for_and_a_warning_is_no_failure(tmp_path):
    tables = [
        agent("echo", handler="noisy:echo", session="main").replace("tests.cli.agents:", ""),
        program("absent", "${NOT_SET}"),
        f'[channels.api]\ntype = "websocket"\nlisten = "127.0.0.1:{free_port()}"\ntoken = "api-secret"\n',
    ]
    rig = isolated_rig(tmp_path, "".join(tables))
    put(rig.folder / "noisy.py", "print('importing')\ndef echo(turn): pass")
    report = rig.json("doctor", "--only", "echo,api")
    assert report["healthy"] is True
    assert {finding["subject"] for finding in report["findings"]} == {"nats", "agents.echo", "channels.api"}
    [warning] = [finding for finding in report["findings"] if finding["level"] != "ok"]
    assert warning["message"].startswith("All users of api share") and "[agents.echo]" in warning["cure"]

    invalid = rig.json("doctor", expect=2)
    assert invalid["healthy"] is False and "NOT_SET" in invalid["problems"][0]


def test_a_terminal_shows_what_is_still_being_tried(tmp_path):
    rig = isolated_rig(tmp_path, '[agents.slow]\ntype = "acp"\ncommand = ["sleep", "600"]\n')
    with on_terminal(rig, "doctor") as terminal:
        terminal.expect("Trying agents.slow")
        terminal.type("\x03")
        assert terminal.exit_code() == 130
        assert "Traceback" not in terminal.screen


async def test_checks_run_at_once(troubles):
    here = {name: anyio.Event() for name in "ab"}

    async def meet(context):
        here[context.name].set()
        for event in here.values():
            await event.wait()
        return []

    assert await troubles("", {name: Checked(meet) for name in here}) == []


async def test_a_check_that_hangs_or_raises_hides_no_other_and_shows_no_secret(troubles):
    async def hang(context):
        await anyio.sleep_forever()

    async def crash(context):
        register_secret("hunter2-in-doctor")
        raise KeyError("hunter2-in-doctor")

    async def refuse(context):
        raise ConnectorError("The key is wrong. Copy it again.")

    checks = {check.__name__: Checked(check) for check in (hang, crash, refuse)}
    found = dict(await troubles("", checks, timeout=0.2))
    assert found["agents.hang"].message == "The check did not finish in 0.2s."
    assert found["agents.crash"].message == "The check failed: KeyError: '***'"
    assert found["agents.refuse"] == Finding("error", "The key is wrong.", "Copy it again.")


async def test_a_missing_nats_server(troubles, monkeypatch):
    monkeypatch.setenv("AGENTMESH_NATS_SERVER", "/no/such/server")
    [(subject, finding)] = await troubles(agent("echo"))
    assert (subject, finding.level) == ("nats", "error")
    assert "not a program" in finding.message and "path of nats-server" in finding.cure


async def test_an_outside_server_is_tried_and_left_empty(troubles, tmp_path):
    with Server(tmp_path / "server", authorization={"token": "right-token"}) as server:
        table = f'[nats]\nurl = "{server.url}"\ntoken = "%s"\n'
        assert await troubles(table % "right-token") == []
        assert not list(server.folder.rglob("streams/*"))
        [(_, refused)] = await troubles(table % "wrong-token")
    [(_, away)] = await troubles(table % "right-token")
    assert "refused the credentials" in refused.message and "[nats] token" in refused.cure
    assert "nothing listens" in away.message


MAIN = '[mesh]\nsession = "main"\n'
OTHER = agent("other", "echo", session="per-peer")


@pytest.mark.parametrize(
    ("tables", "keys", "warned"),
    [
        (MAIN + agent("echo"), {"allow": [1, 2]}, True),
        (MAIN + agent("echo"), {"allow": [1]}, False),
        (agent("echo"), {"allow": [1, 2]}, False),
        (
            MAIN + agent("echo") + '[identities]\nann = ["telegram:1", "telegram:2"]\n',
            {"allow": [1, 2]},
            False,
        ),
        (MAIN + agent("echo") + OTHER, {"allow": [1, 2], "may_call": ["other"]}, True),
        (MAIN + agent("echo") + OTHER + "may_call = []\n", {"allow": [1, 2], "may_call": ["other"]}, False),
    ],
    ids=["two people", "one person", "own sessions", "one person's two ids", "by delegation", "out of reach"],
)
async def test_a_main_session_that_several_people_share(troubles, bot_table, tables, keys, warned):
    found = await troubles(tables + bot_table(**keys))
    assert [subject for subject, _ in found] == ["agents.echo"] * warned
    for _, finding in found:
        assert finding.message.startswith("2 people share its one session")
        assert 'session = "per-channel-peer" in [mesh]' in finding.cure


CLAW = ".openclaw/openclaw.json"


@pytest.mark.parametrize(
    ("files", "culprit"),
    [
        ({CLAW: "{channels: {telegram: {botToken: 'TOKEN'}}}"}, CLAW),
        ({CLAW: "{channels: {telegram: {accounts: {a: {tokenFile: '~/t'}}}}}", "t": "TOKEN\n"}, CLAW),
        ({CLAW: "{}", ".openclaw/.env": "TELEGRAM_BOT_TOKEN=TOKEN"}, CLAW),
        ({".hermes/.env": 'TELEGRAM_BOT_TOKEN="TOKEN"'}, ".hermes/.env"),
        ({".hermes/profiles/office/.env": "TELEGRAM_BOT_TOKEN=TOKEN"}, ".hermes/profiles/office/.env"),
        (
            {".hermes/config.yaml": "platforms: {telegram: {enabled: true, token: 'TOKEN'}}"},
            ".hermes/config.yaml",
        ),
        ({CLAW: "{channels: {telegram: {botToken: 'TOKEN', enabled: false}}}"}, None),
        ({CLAW: "{channels: {telegram: {botToken: '1:another'}}}"}, None),
        ({CLAW: "{}", ".hermes/.env": "# TELEGRAM_BOT_TOKEN=TOKEN"}, None),
        (
            {
                ".hermes/.env": "TELEGRAM_BOT_TOKEN=TOKEN",
                ".hermes/config.yaml": "platforms: {telegram: {enabled: false}}",
            },
            None,
        ),
    ],
)
async def test_a_bot_that_its_host_polls_too(troubles, bot_table, bot, home, monkeypatch, files, culprit):
    # The mesh's own variable proves nothing about a host.
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", bot.token)
    for name, text in files.items():
        put(home / name, re.sub(r"\bTOKEN\b", bot.token, text))
    found = await troubles(agent("echo") + bot_table(token="${TELEGRAM_BOT_TOKEN}"))
    named = [(subject, finding.level, finding.message.split()[0]) for subject, finding in found]
    assert named == ([("channels.family", "error", f"~/{culprit}")] if culprit else [])
    assert bot.token.partition(":")[2] not in repr(found)


async def test_a_hermes_with_its_home_elsewhere_and_a_host_that_cannot_be_read(
    troubles, bot_table, bot, home
):
    put(home / "second" / ".env", f"TELEGRAM_BOT_TOKEN={bot.token}")
    put(home / CLAW, "{not json5")
    hermes = '[agents.hermes]\ntype = "hermes-cli"\ncommand = ["./absent"]\nhome = "~/second"\n'
    _, (_, unread), (_, shared) = await troubles(hermes + bot_table())
    assert unread.level == "warning" and "not valid JSON5" in unread.message
    assert shared.message.startswith("~/second/.env gives this bot")


async def test_beside_a_running_mesh_it_takes_neither_port_nor_poll(
    troubles, bot_table, bot, telegram, tmp_path
):
    websocket = f'[channels.api]\ntype = "websocket"\nlisten = "127.0.0.1:{free_port()}"\n'
    telegram.clock.freeze()
    async with Mesh.from_toml(put(tmp_path / "mesh.toml", HTTP + agent("echo") + websocket + bot_table())):
        poll = await until(lambda: bot.poller)
        assert await troubles() == []
        assert bot.poller is poll


async def test_a_running_bot_is_still_examined(troubles, bot_table, bot, telegram, tmp_path):
    bot.privacy = True
    toml = agent("echo") + bot_table(groups=[telegram.group(bot).id])
    async with Mesh.from_toml(put(tmp_path / "mesh.toml", toml)):
        found = await troubles()
    assert [finding.message[:15] for _, finding in found] == ["Privacy mode is"]


async def test_an_empty_allow_is_no_trouble_once_someone_has_joined(
    troubles, bot_table, bot, telegram, tmp_path
):
    toml, chat = agent("echo") + bot_table(allow=[]), telegram.direct(ANN, bot)
    async with Mesh.from_toml(put(tmp_path / "mesh.toml", toml)) as mesh:
        code = await mesh.people.invite("family")
        assert [finding.message[:16] for _, finding in await troubles()] == ["`allow` is empty"]
        chat.say(ANN, code)
        await until(lambda: chat.texts)
        assert await troubles() == []


async def test_it_reports_what_the_running_mesh_has_down_though_the_file_is_mended(troubles, tmp_path):
    async with Mesh.from_toml(put(tmp_path / "mesh.toml", HTTP + program("tool", "./absent"))):
        [(subject, finding)] = await troubles(HTTP + program("tool", "cat"))
    assert (subject, finding.level) == ("agents.tool", "error")
    assert "absent" in finding.message and "restart `agentmesh up`" in finding.cure
