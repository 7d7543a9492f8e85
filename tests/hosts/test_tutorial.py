"""The tutorial's own commands, run in an empty folder on a machine with real OpenClaw and real Hermes."""

import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cli.rig import PATIENCE, Rig, Up
from tests.hosts.machine import latest
from tests.real.hermes import make_home

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

# The installation that precedes the steps has tests of its own.
STEPS = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text().partition("\n## 1. ")[2]


def lines_of(language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", STEPS, re.DOTALL | re.MULTILINE)
    return [line for block in blocks for line in block.splitlines() if line]


def as_pattern(sample):
    """Ports, versions and the program's path differ from machine to machine."""
    fixed = re.split(r"…|\d+(?:\.\d+)*|~/\.local", sample)
    return ".*".join(map(re.escape, fixed))


@contextmanager
def first_terminal(commands, folder, env):
    """Runs the commands in one shell. The last one stays in the foreground."""
    script, screen = "\n".join([*commands[:-1], f"exec {commands[-1]}"]), folder.with_suffix(".txt")
    with screen.open("wb") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, **options)
    try:
        yield Up(shell, screen)
    finally:
        shell.kill()
        shell.wait()


def claw(request):
    text = latest(request)
    if "[result from hermes]" in text:
        return f"Hermes said: {text.partition('[result from hermes] ')[2]}"
    return "@hermes what is 6 times 7?" if "Have hermes" in text else "Hello from claw"


def hermes(request):
    return "It is 42." if "6 times 7" in latest(request) else "Hello from Hermes"


def test_the_tutorial_works_as_written(machine, tmp_path):
    machine.models["claw"].script, machine.models["hermes"].script = claw, hermes
    for model in machine.models.values():
        model.requests.clear()
    commands, empty = lines_of("sh"), tmp_path / "empty"
    second = commands.index("agentmesh up") + 1
    empty.mkdir()

    def in_second_terminal(command):
        options = {"cwd": empty / "my-mesh", "env": machine.env, "timeout": PATIENCE}
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)
        assert done.returncode == 0, done
        return done.stdout

    with first_terminal(commands[:second], empty, machine.env) as first:
        first.wait_for("All is well")
        first.wait_for("The mesh is ready")
        assert [model.requests for model in machine.models.values()] == [[], []]
        *answers, trace = map(in_second_terminal, commands[second:])

        assert answers == ["Hello from claw\n", "Hello from Hermes\n", "Hermes said: It is 42.\n"]
        assert re.search(r"what is 6 times 7.*It is 42.*Hermes said", trace, re.DOTALL), trace

        beside_up = in_second_terminal("agentmesh doctor")
        assert "The mesh is running" in beside_up and "All is well" in beside_up
        assert in_second_terminal(commands[second + 1]) == answers[1]
        assert first.stop(signal.SIGINT) == 0

    for sample in lines_of("text"):
        assert re.search(f"^{as_pattern(sample)}$", first.log, re.MULTILINE), (sample, first.log)
    assert machine.gateway.token not in first.log + (empty / "my-mesh" / "mesh.toml").read_text()


def test_doctor_gives_the_cure_for_a_wrong_token_and_for_no_model(machine, tmp_path):
    rig = Rig(tmp_path / "mesh")
    rig.env = machine.env | {"OPENCLAW_TOKEN": "not-the-token"}
    rig.run("init", env={"HERMES_HOME": str(make_home(tmp_path / "unconfigured", None))})

    findings = rig.json("doctor", "--only", "claw,hermes", expect=4)["findings"]

    wrong_token, no_model = (finding for finding in findings if finding["level"] == "error")
    assert "refused the token" in wrong_token["message"] and "gateway.auth.token" in wrong_token["cure"]
    assert "no model" in no_model["message"] and "hermes model" in no_model["cure"]
