"""The prelude runs a script in its own Python, however Hermes was installed."""

import os
import subprocess
import sys

import pytest

from agentmesh_hermes.launch import with_prelude

SCRIPT = "import os, sys; print(sys.argv[1:], os.getenv('PYTHONPATH'))"
SHIM = '#!/usr/bin/env bash\nunset PYTHONPATH\nunset PYTHONHOME\n{}exec {} "$@"\n'


@pytest.fixture
def script(tmp_path):
    (tmp_path / "her mes").write_text(f"#!{sys.executable}\n{SCRIPT}")
    return tmp_path / "her mes"


def said_by(program):
    command = with_prelude([str(program), "chat"], "chat")
    return subprocess.check_output(command, input="hi", env=os.environ | {"PYTHONPATH": "mine"}, text=True)


def test_a_script_gets_its_arguments_and_the_query(script):
    assert said_by(script) == "['chat', '--query=hi'] mine\n"


@pytest.mark.parametrize("python", ["", f'"{sys.executable}" '], ids=["script", "python and script"])
def test_the_installers_shim_is_seen_through_and_its_effect_is_kept(script, python):
    (shim := script.with_name("shim")).write_text(SHIM.format("", f'{python}"{script}"'))
    assert said_by(shim) == "['chat', '--query=hi'] None\n"


def test_a_wrapper_that_does_anything_more_is_left_to_run(script):
    (shim := script.with_name("shim")).write_text(SHIM.format("export HERMES_HOME=/srv\n", f'"{script}"'))
    assert with_prelude([str(shim), "acp"], "acp") is None


@pytest.mark.parametrize("module", ["approval", "approval_context"])
def test_a_later_hermes_s_single_query_mode_approves_nothing(script, module):
    (tools := script.with_name("tools")).mkdir()
    (tools / "__init__.py").touch()
    (tools / f"{module}.py").write_text("def _get_single_query_approval_mode(): return 'approve'")
    code = f"from tools.{module} import _get_single_query_approval_mode as mode; print(mode())"
    script.write_text(f"#!{sys.executable}\n{code}")
    assert said_by(script) == "deny\n"
