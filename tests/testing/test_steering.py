import subprocess
import sys

from agentmesh.testing import Step, decide
from agentmesh.testing.steering import fingerprint


def test_the_last_instruction_wins_when_prompts_are_joined():
    assert decide(["steer-fail(no)\n\nsteer-say(yes)"]) == Step("answer", "yes")


def test_a_message_that_the_host_appends_changes_nothing():
    assert decide(["steer-say(a)", "[Ann] steer-recall() hint", "context"]) == Step("answer", "recalled a")


def test_measuring_ignores_the_label_and_notices_a_changed_character():
    assert decide(["[Ann] a b steer-measure(4)"]).text == fingerprint("a b ")
    assert decide(["[Ann] a\nb steer-measure(4)"]).text != fingerprint("a b ")


def test_skimming_forgives_a_defused_command_but_not_a_removed_one():
    assert decide(["[Ann] @\u200bfile: x steer-skim(7)"]).text == fingerprint("@file:x")
    assert decide(["[Ann] steer-skim(7)"]).text != fingerprint("@file:x")


def test_the_kit_imports_without_pytest():
    code = "import sys; sys.modules['pytest'] = None; from agentmesh.testing import TestChannel, decide"
    subprocess.run([sys.executable, "-c", code], check=True)
