import json
import sys

import pytest

import agentmesh
from agentmesh.agents.clock import Clock
from agentmesh.builtin.command import Command
from agentmesh.connector import Attachment
from agentmesh.testing import AgentContract
from tests.children import alive, pids_in
from tests.findings import findings_of
from tests.waiting import until

pytestmark = pytest.mark.anyio

# Loaded by its path: the package around it takes many times longer to import.
OBEDIENT = """
import runpy, sys, time
step = runpy.run_path(sys.argv[1])["decide"]([sys.stdin.read()])
step.begin()
if step.action == "fail":
    sys.exit(step.text)
if step.action != "silent":
    print(step.text, flush=True)
if step.action == "hang":
    time.sleep(600)
"""


class TestContract(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls):
        return lambda: Command(command=[sys.executable, "-c", OBEDIENT, agentmesh.testing.steering.__file__])


@pytest.fixture
def mesh(nats_url, mesh_name):
    return agentmesh.Mesh(nats=nats_url, name=mesh_name)


def sh(script, **keys):
    return Command(command=["sh", "-c", script], **keys)


async def ask(mesh, connector, text="hi", attachments=(), **options):
    mesh.add("tool", connector, **options)
    async with mesh:
        return await mesh.ask("tool", text, peer="ann", attachments=attachments, timeout=60)


def notice(result):
    assert (result.status, result.text) == ("failed", "")
    return result.notices[-1].text


@pytest.mark.parametrize("option", ["", "--query="])
async def test_the_prompt_is_one_argument_and_no_shell_reads_it(mesh, tmp_path, option):
    text = "--help $(touch a); 'b' \"c\" {prompt}"
    script = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()]))"
    command = [sys.executable, "-c", script, option + "{prompt}"]
    result = await ask(mesh, Command(command=command), text, workspace=tmp_path)
    [argument], stdin = json.loads(result.text)
    assert (argument.partition("\n")[0], stdin) == (f"{option}[ann] {text}", "")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("text", "cause"), [("x" * 200_000, "128 KiB"), ("a\0b", "NUL")], ids=["long", "NUL"]
)
async def test_a_prompt_that_fits_no_argument_fails_with_the_cure(mesh, text, cause):
    message = notice(await ask(mesh, Command(command=["echo", "{prompt}"]), text))
    assert cause in message
    assert "standard input" in message


@pytest.mark.parametrize(
    "command",
    [[], [""], ["{prompt}"], ["sh", "-c", "echo {prompt}"], ["sh", "-c", "x={prompt}"], ["a\0"], {"a": "b"}],
)
def test_refuses_a_command_that_is_empty_or_would_make_the_prompt_code(command):
    with pytest.raises(ValueError, match="expected"):
        Command(command=command)


@pytest.mark.parametrize("writing", ["echo", "echo . >&2"])
async def test_any_output_is_a_sign_of_work(mesh, tmp_path, monkeypatch, writing):
    monkeypatch.setattr(Clock, "note_work", lambda clock: (tmp_path / "noted").touch())
    script = f"rm -f noted; {writing}; until [ -e noted ]; do sleep 0.05; done; echo done"
    assert (await ask(mesh, sh(script), workspace=tmp_path)).text == "done"


async def test_gets_its_variables_and_the_turn_s(mesh):
    script = 'echo "$COLOUR $AGENTMESH_SESSION ${AGENTMESH_TOKEN:+token}"'
    result = await ask(mesh, sh(script, env={"COLOUR": "red"}))
    assert result.text == "red agent:tool:api:direct:ann token"


async def test_runs_beside_mesh_toml_unless_it_has_a_workspace(tmp_path, nats_url, mesh_name):
    (tmp_path / "where").write_text("#!/bin/sh\npwd -P\n")
    (tmp_path / "where").chmod(0o755)
    (tmp_path / "mesh.toml").write_text(f"""
        mesh.name = "{mesh_name}"
        nats.url = "{nats_url}"
        agents.here = {{ type = "command", command = ["./where"] }}
        agents.there = {{ type = "command", command = ["./where"], workspace = "work" }}
    """)
    async with agentmesh.Mesh.from_toml(tmp_path / "mesh.toml") as mesh:
        assert (await mesh.ask("here", "hi")).text == str(tmp_path.resolve())
        assert (await mesh.ask("there", "hi")).text == str(tmp_path.resolve() / "work")


async def test_finds_attached_files_in_its_workspace(mesh, tmp_path):
    connector = sh("find . -name '*notes.txt' -exec cat {} +")
    result = await ask(mesh, connector, attachments=[Attachment("notes.txt", b"milk")], workspace=tmp_path)
    assert result.text == "milk"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo half; echo 'no quota' >&2; exit 3", "sh exited with status 3: no quota"),
        ("kill -9 $$", "signal 9"),
        (r"printf 'a\0\377'", "binary data"),
        ("yes", "bytes of output"),
    ],
)
async def test_a_fault_gives_a_notice_that_names_it(mesh, script, cause):
    assert cause in notice(await ask(mesh, sh(script)))


async def test_a_notice_shows_no_secret(mesh):
    message = notice(
        await ask(mesh, sh('echo "bad $API_KEY" >&2; exit 1', env={"API_KEY": "sk-of-a-command"}))
    )
    assert "bad ***" in message


async def test_a_missing_program_fails_turns_at_once(mesh):
    assert "'no-such-agent' was not found" in notice(await ask(mesh, Command(command=["no-such-agent"])))


async def test_a_timeout_leaves_no_process(mesh, tmp_path):
    result = await ask(mesh, sh("sleep 600 & echo $$ $! > pids; wait"), workspace=tmp_path, timeout=2)
    assert result.reason == "turn_timeout"
    pids = await pids_in(tmp_path / "pids")
    await until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(
    ("command", "level", "words"),
    [
        (["cat"], "ok", "cat"),
        (["no-such-agent"], "error", "Install it"),
        ("python3 agent.py", "error", "write it as a list"),
        (["./agent.py"], "error", "chmod +x"),
    ],
)
async def test_doctor_says_whether_the_program_can_run(tmp_path, command, level, words):
    (tmp_path / "agent.py").touch()
    [finding] = await findings_of(Command(command=command), tmp_path)
    assert finding.level == level
    assert words in finding.message + finding.cure


async def test_a_correction_ends_the_program_and_starts_it_again(mesh, tmp_path):
    connector = sh("if [ -e pids ]; then cat; else echo $$ > pids; sleep 600; fi")
    mesh.add("tool", connector, workspace=tmp_path)
    async with mesh:
        chain = await mesh.send("tool", "paint the door")
        [first] = await pids_in(tmp_path / "pids")
        await mesh.steer(chain, "make it blue")
        result = await mesh.result(chain)
    assert "paint the door" in result.text and "make it blue" in result.text
    assert not alive(first)
