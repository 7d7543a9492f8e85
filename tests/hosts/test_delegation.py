"""Real OpenClaw, real Hermes and Python agents hand work to each other, through ``up`` and ``ask``."""

import re

import pytest

from tests.cli.rig import Rig
from tests.hosts.machine import latest

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

# No multiple of three, so that the ring stops in the middle of a round.
MAX_HOPS = 7

MESH = f"""
[mesh]
max_hops = {MAX_HOPS}

[http]
listen = "127.0.0.1:0"

[agents.claw]
type = "openclaw"
url = "${{OPENCLAW_URL}}"
token = "${{OPENCLAW_TOKEN}}"

[agents.hermes]
type = "hermes-acp"

[agents.python]
type = "python"
handler = "handlers:python"
"""

HANDLERS = """
import re

async def python(turn):
    if "round" in turn.text:
        return "@claw another round"
    left, right = map(int, re.findall("[0-9]+", turn.text))
    return f"product={left * right}"
"""


@pytest.fixture(scope="module")
def shared_mesh(machine, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("delegation"), MESH)
    rig.env = machine.env | {"OPENCLAW_URL": machine.gateway.url, "OPENCLAW_TOKEN": machine.gateway.token}
    (rig.folder / "handlers.py").write_text(HANDLERS)
    with rig.up() as up:
        assert "(up: claw, hermes, python)" in up.log
        yield rig


@pytest.fixture
def mesh(shared_mesh, machine):
    for model in machine.models.values():
        model.requests.clear()
    return shared_mesh


def delegating(to, task, conclusion):
    """A model that hands on what it is given, and concludes from the result."""

    def script(request):
        text = latest(request)
        if f"[result from {to}]" in text:
            return conclusion(text.partition(f"[result from {to}]")[2].strip())
        return f"@{to} {task(text)}"

    return script


def path_of(result):
    """Who handed what to whom."""
    handed = (message for message in result["transcript"] if message["kind"] in ("task", "result"))
    return [(message["kind"], message["sender"], message["recipient"]) for message in handed]


def sum_in(text):
    return re.search(r"\d+\*\d+", text)[0]


def test_openclaw_delegates_to_hermes_and_has_the_last_word(mesh, machine):
    claw, hermes = machine.models["claw"], machine.models["hermes"]
    claw.script = delegating("hermes", lambda text: f"what is {sum_in(text)}?", "I am told: {}".format)
    hermes.script = lambda request: f"{sum_in(latest(request))} is 42"

    done = mesh.run("ask", "claw", "Please work out 6*7", "--peer", "first")

    assert done.stdout == "I am told: 6*7 is 42\n"
    assert (len(claw.requests), len(hermes.requests)) == (2, 1)
    assert latest(hermes.requests[0]).startswith("[task from claw]")


def test_an_answer_passes_through_both_and_a_python_agent(mesh, machine):
    machine.models["claw"].script = delegating("hermes", sum_in, "claw({})".format)
    machine.models["hermes"].script = delegating("python", sum_in, "hermes({})".format)

    result = mesh.json("ask", "claw", "Please work out 123*456", "--peer", "second")

    assert (result["status"], result["turns"]) == ("completed", 5)
    assert result["text"] == "claw(hermes(product=56088))"
    assert path_of(result) == [
        ("task", "claw", "hermes"),
        ("task", "hermes", "python"),
        ("result", "python", "hermes"),
        ("result", "hermes", "claw"),
    ]


def test_each_remembers_a_peers_earlier_turn_and_knows_nothing_of_anothers(mesh, machine):
    def pets_in(request):
        # Anywhere in what the model is sent, its system prompt included.
        return " ".join(sorted(set(re.findall(r"pet-(\w+)-here", str(request.body))))) or "none"

    def claw(request):
        text = latest(request)
        if "[result from hermes]" in text:
            return f"claw knows {pets_in(request)}, {text.partition('[result from hermes] ')[2]}"
        return f"@hermes {re.search(r'(I have|Which) .*', text)[0]}"

    machine.models["claw"].script = claw
    machine.models["hermes"].script = lambda request: f"hermes knows {pets_in(request)}"

    def ask(peer, text):
        return mesh.json("ask", "claw", text, "--peer", peer)["text"]

    assert ask("ann", "I have a pet-cat-here") == "claw knows cat, hermes knows cat"
    assert ask("bob", "Which pets are there?") == "claw knows none, hermes knows none"
    assert ask("bob", "I have a pet-dog-here") == "claw knows dog, hermes knows dog"
    assert ask("ann", "Which pets are there?") == "claw knows cat, hermes knows cat"


def test_a_ring_of_all_three_stops_after_exactly_max_hops_turns(mesh, machine):
    claw, hermes = machine.models["claw"], machine.models["hermes"]
    claw.script = lambda request: "@hermes another round"
    hermes.script = lambda request: "@python another round"

    result = mesh.json("ask", "claw", "Begin", "--peer", "ring", expect=3)

    assert (result["status"], result["reason"], result["turns"]) == ("stopped", "max_hops", MAX_HOPS)
    tasks = [(m["recipient"], m["reason"]) for m in result["transcript"] if m["kind"] == "task"]
    assert tasks == [("hermes", None), ("python", None), ("claw", None)] * 2 + [("hermes", "max_hops")]
    assert (len(claw.requests), len(hermes.requests)) == (3, 2)
    assert [turn for node in mesh.json("status")["nodes"] for turn in node["turns"]] == []
