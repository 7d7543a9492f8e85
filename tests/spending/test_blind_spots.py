import json

import pytest

from agentmesh.cli.check import check
from agentmesh.config import load_config
from agentmesh.doctor import examine

PRICE = "price = { input = 1, output = 2 }\n"
COMMAND = 'type = "command"\ncommand = ["cat"]\n'
PYTHON = 'type = "python"\nhandler = "tests.cli.agents:echo"\n'
COST, TOKENS = "[mesh]\nmax_cost = 1\n", "[mesh]\nmax_tokens = 1000\n"


def openai(model):
    return f'type = "openai"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "{model}"\n'


def channel(callee):
    keys = f'type = "websocket"\ntoken = "a-secret"\ndaily_cost = 1\nmay_call = ["{callee}"]\n'
    return f"[channels.web]\n{keys}[agents.other]\n{PYTHON}{PRICE}may_call = []\n"


@pytest.mark.parametrize(
    ("budget", "agent", "warning"),
    [
        ("", COMMAND, None),
        (COST, COMMAND + PRICE, "reports no usage, so what it spends is unknown to max_cost."),
        (TOKENS, COMMAND + "daily_cost = 1\n", "unknown to its daily_cost and max_tokens."),
        (channel("it"), COMMAND, "unknown to web's daily_cost."),
        (channel("other"), COMMAND, None),
        (COST, PYTHON, "Unless its handler calls turn.spend"),
        (COST, PYTHON + PRICE, None),
        (COST, openai("llama3.2"), "The price table has no model 'llama3.2'"),
        (COST, openai("llama3.2") + PRICE, None),
        (COST, openai("gpt-4o"), None),
        (TOKENS, openai("llama3.2"), None),
    ],
)
def test_check_warns_of_an_agent_that_a_budget_cannot_count(tmp_path, capfd, budget, agent, warning):
    (tmp_path / "mesh.toml").write_text(f"{budget}[agents.it]\n{agent}")
    assert check(tmp_path / "mesh.toml", as_json=True) == 0
    warnings = json.loads(capfd.readouterr().out).get("warnings", [])
    assert len(warnings) == bool(warning)
    assert all(line.startswith("agents.it: ") and warning in line for line in warnings)


@pytest.mark.anyio
async def test_doctor_warns_too(tmp_path):
    (tmp_path / "mesh.toml").write_text(f"{COST}[agents.it]\n{COMMAND}")
    _, report = await examine(load_config(tmp_path / "mesh.toml"), timeout=60)
    [warning] = [finding for finding in report.findings if finding.level == "warning"]
    assert "unknown to max_cost" in warning.message
