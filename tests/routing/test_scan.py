"""Hostile text of the largest size costs little, and hides no request after it."""

import pytest

from agentmesh.routing.mentions import handovers
from agentmesh.routing.text.silence import spoken
from benchmarks.scan import DIRECTORY, OPENINGS, SCANS, UNITS, cpu_seconds, hostile

# These may leave a fence open, and then what follows is code.
FENCES = {"`", "\n```", "\n~~~"}


def test_the_end_of_a_hostile_text_is_read():
    for unit in set(UNITS) - FENCES:
        text = hostile(unit, size=4_000)
        assert "c" in handovers(text, DIRECTORY, sender="a", caller=None, settled=("b", "c")), unit
        assert spoken(text).endswith("go on."), unit


def test_sixteen_times_the_mentions_cost_little_more():
    scan = SCANS["handovers and passed_over"]
    assert cpu_seconds(scan, hostile("@b\n")) < 5 * cpu_seconds(scan, hostile("@b\n", size=250_000))


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: ascii(unit[:20]))
def test_no_text_costs_much_more_than_a_plain_loop_over_it(unit):
    # The loop stands for the speed of this machine.
    allowed = 5 * cpu_seconds(lambda text: sum(1 for _ in text), hostile("a"))
    text = hostile(unit, OPENINGS[-1])
    assert max(cpu_seconds(scan, text, enough=allowed) for scan in SCANS.values()) < allowed
    assert unit in FENCES or "c" in handovers(text, DIRECTORY, sender="a", caller=None, settled=("b", "c"))
