"""The first release's own examples run unchanged on this code."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.commands import Command, run

pytestmark = pytest.mark.slow


def test_its_readmes_program_prints_what_it_says(release, tmp_path):
    (code,) = re.findall(r"^```python\n(.*?)^```", (release / "README.md").read_text(), re.M | re.S)
    (promised,) = re.findall(r"print\(.*\)  # (.*)", code)
    assert run(sys.executable, "-c", code, cwd=tmp_path) == promised + "\n"


def test_its_demo_delegates_and_stops_a_ring(release, tmp_path):
    folder = shutil.copytree(release / "examples/demo", tmp_path / "demo")
    agentmesh = Command(Path(sys.executable).with_name("agentmesh"), folder, os.environ)
    with agentmesh.up("mesh.toml"):
        edited = agentmesh.ask("editor", "the quick brown fox")
        ring = agentmesh.ask("rock", "round 1", expect=3)
    assert edited["text"] == "I asked counter, who says: 4 words, 4 of them different."
    assert (ring["status"], ring["reason"], ring["turns"]) == ("stopped", "max_hops", 6)
