"""Follows docs/how-to/work-on-a-document.md."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from agentmesh.config import load_config
from tests.commands import Command

CHECKOUT = Path(__file__).parent.parent
EXAMPLE = CHECKOUT / "examples/document"
PAGE = (CHECKOUT / "docs/how-to/work-on-a-document.md").read_text()


@pytest.mark.slow
def test_the_commands_print_what_the_page_shows(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "document", ignore=shutil.ignore_patterns(".*", "reviewed"))
    scripts = sysconfig.get_path("scripts")
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}}
    steps = re.findall(r"^```sh\n([^\n]*)\n```\n\n```text\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert len(steps) == 3 and "cd examples/document\nagentmesh up\n" in PAGE
    with Command(Path(scripts, "agentmesh"), folder, options["env"]).up("mesh.toml"):
        for command, shown in steps:
            done = subprocess.run(
                shlex.split(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
            )
            assert (done.returncode, done.stdout.replace(str(folder), "…")) == (0, shown)
    assert "**soon** [Give a date]" in (folder / "reviewed/letter-marked.md").read_text()


def test_the_lines_for_real_agents_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_TOKEN", "a-token-for-this-test")
    (tmp_path / "mesh.toml").write_text(
        re.findall(r"^```toml\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[-1]
    )
    assert [*load_config(tmp_path / "mesh.toml").agents] == ["lead", "legal", "editor"]
