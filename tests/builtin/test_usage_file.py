import json
from pathlib import Path

import attrs
import pytest

from agentmesh.builtin import usage_file
from agentmesh.builtin.command import Command
from tests.children import pids_in
from tests.scripted import stored_events

pytestmark = pytest.mark.anyio

REPORT = '{"input_tokens": 100, "output_tokens": 10, "cost": 0.25}'


def program(reports, then="echo done"):
    return Command(command=["sh", "-c", f'printf %s "$1" >> "$AGENTMESH_USAGE"; {then}', "sh", reports])


async def ask(mesh, connector, **options):
    mesh.add("tool", connector)
    async with mesh:
        return await mesh.ask("tool", "hi", timeout=60, **options)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(usage_file, "_READ_EVERY", 0.01)


async def test_reports_add_up_however_they_are_laid_out_and_the_file_is_removed(mesh):
    reports = f"\ufeff{REPORT}\r\n\n{json.dumps(json.loads(REPORT), indent=2)}{REPORT}"
    result = await ask(mesh, program(reports, 'echo "$AGENTMESH_USAGE"'))
    assert attrs.astuple(result.usage) == (300, 30, None, 0.75, 0)
    assert result.text.endswith("usage.jsonl") and not Path(result.text).parent.exists()


async def test_no_report_is_unknown_and_not_zero(mesh):
    assert attrs.astuple((await ask(mesh, program(""))).usage) == (None, None, None, None, 1)


async def test_a_program_that_fails_counts_and_its_own_cause_is_told(mesh):
    result = await ask(mesh, program(REPORT + '{"inp', "exit 3"))
    assert (result.usage.cost, "status 3" in result.notices[0].text) == (0.25, True)


async def test_a_program_that_is_stopped_counts(mesh, tmp_path, monkeypatch):
    monkeypatch.setattr(usage_file, "_READ_EVERY", 600)
    mesh.add("tool", program(REPORT, "echo $$ > pids; sleep 600"), workspace=tmp_path)
    async with mesh:
        chain = await mesh.send("tool", "hi")
        await pids_in(tmp_path / "pids")
        await mesh.stop(chain)
        [ended] = await stored_events(mesh, "turn_ended")
    assert (ended.status, [spent.nanos for spent in ended.spent.values()]) == ("cancelled", [250_000_000])


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ('{"input_tokens": -5}', "input_tokens: expected a whole number from 0"),
        ('{"cost": "0.1"}', "cost: expected a number of dollars"),
        ('{"cost": NaN}', "got nan"),
        ('{"prompt_tokens": 5}', "'prompt_tokens' is none of input_tokens, "),
        ("[5]", "expected a JSON object, got [5]"),
        ("tokens: 5", "expected a JSON object, got 'tokens: 5'"),
    ],
)
async def test_a_bad_report_fails_the_turn_with_its_cause_and_the_sound_ones_count(mesh, report, cause):
    result = await ask(mesh, program(f"{REPORT}\n{report}\n{REPORT}\n"))
    assert (result.status, result.usage.cost) == ("failed", 0.5)
    assert "$AGENTMESH_USAGE is refused" in result.notices[0].text and cause in result.notices[0].text


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        (
            'while sleep 0.2; do echo "{\\"cost\\": 0.$((n += 1))}" > "$AGENTMESH_USAGE"; done',
            "overwritten",
        ),
        ('head -c 1100000 /dev/zero >> "$AGENTMESH_USAGE"; sleep 600', "over 1 MiB"),
    ],
    ids=["overwritten", "large"],
)
async def test_a_file_that_is_misused_stops_the_program(mesh, quick, then, cause):
    assert cause in (await ask(mesh, program(REPORT, then))).notices[0].text


async def test_a_budget_stops_a_program_that_goes_on(mesh, quick, monkeypatch):
    monkeypatch.setattr(usage_file, "_LAST_WORDS", 0)
    result = await ask(mesh, program(REPORT, "sleep 600"), max_cost=0.2)
    assert (result.status, result.reason, result.usage.cost) == ("stopped", "max_cost", 0.25)


async def test_a_budget_leaves_a_program_the_time_to_print_its_answer(mesh, quick, monkeypatch):
    monkeypatch.setattr(usage_file, "_LAST_WORDS", 60)
    assert (await ask(mesh, program(REPORT, "sleep 0.2; echo done"), max_cost=0.2)).text == "done"


def test_the_key_says_what_this_program_reports():
    told, plain = Command(command=["cat"], usage="cost"), Command(command=["cat"])
    assert (told.traits.usage, plain.traits.usage, told.traits.workspace) == ("cost", "none", True)
