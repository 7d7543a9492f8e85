import os
import plistlib
import sys
from unittest import mock

import attrs
import pytest

from agentmesh.config import env_file, load_config
from agentmesh.errors import UsageError
from agentmesh.service import service_of, systemd
from agentmesh.service.job import Job, left_behind
from agentmesh.service.launchd import LaunchAgent
from agentmesh.service.systemd import UserUnit
from tests.cli.household import put
from tests.cli.meshes import program

CAT = program("cat", "cat")


@pytest.fixture(autouse=True)
def shell(tmp_path):
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:.::/bin:/usr/bin"}
    with mock.patch.dict(os.environ, variables, clear=True), mock.patch.dict(env_file._lent):
        yield os.environ


def job_of(folder, toml=CAT, only=None):
    config = load_config(put(folder / "mesh.toml", toml), only=only)
    job = Job.of(config, only)
    return job, list(left_behind(job, config))


def test_it_takes_places_from_the_shell_and_nothing_else(shell, tmp_path):
    shell |= {"HERMES_HOME": "~/work", "GITHUB_TOKEN": "a-secret", "CODEX_HOME": "/called/secret"}
    put(tmp_path / ".env", "OPENCLAW_HOME=/from/the/file")
    job, _ = job_of(tmp_path, CAT + 'env = { KEY = "${CODEX_HOME}" }')
    home = str(tmp_path)
    assert job.environment == {"HOME": home, "PATH": "/usr/bin:/bin", "HERMES_HOME": f"{home}/work"}


def test_it_warns_of_each_variable_that_the_service_will_lack(shell, tmp_path):
    shell |= dict.fromkeys(["ONLY_HERE", "SAME", "OTHER", "OF_DOG", "https_proxy", "EDITOR"], "the-value")
    put(tmp_path / ".env", "SAME=the-value\nOTHER=another\nONLY_THERE=1")
    cat = program("cat", "cat", "${ONLY_HERE:-x}", "${SAME}${OTHER}${ONLY_THERE}${HOME}${NOWHERE:-x}")

    job, warnings = job_of(tmp_path, cat + program("dog", "${OF_DOG}"), only=["cat"])

    assert job.command[-1] == "--only=cat"
    only_here, other, unasked = warnings
    assert "uses ONLY_HERE, which only this shell has" in only_here and "OTHER differs" in other
    assert "this shell's https_proxy." in unasked and "the-value" not in "".join(warnings)


def test_each_file_has_a_service_of_its_own_however_it_is_reached(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a" / "桐香")
    paths = [
        "a/桐香/mesh.toml",
        "b/桐香/mesh.toml",
        "a/桐香/other.toml",
        "link/mesh.toml",
        "b/../link/mesh.toml",
    ]
    names = [service_of(tmp_path / path).name for path in paths]
    assert len(set(names[:3])) == 3 and set(names[3:]) == {names[0]} and names[0].isascii()


def test_both_managers_wait_for_longer_than_the_grace(tmp_path):
    job, _ = job_of(tmp_path, '[mesh]\nshutdown_grace = "5m"\n')
    assert "\nTimeoutStopSec=340\n" in UserUnit(job.config).definition(job)
    assert plistlib.loads(LaunchAgent(job.config).definition(job).encode())["ExitTimeOut"] == 340


def test_a_path_that_no_unit_can_hold_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds a control code"):
        job_of(tmp_path / "two\nlines")
    job = attrs.evolve(job_of(tmp_path)[0], program=[f"/o'brien{sys.executable}"])
    with pytest.raises(UsageError, match="no program with a quote"):
        UserUnit(job.config).definition(job)


def test_lingering_is_advised_until_it_is_on(shell, tmp_path, monkeypatch):
    shell["LOGNAME"] = "ann"
    monkeypatch.setattr(systemd, "_LINGERING", tmp_path)
    unit = UserUnit(tmp_path / "mesh.toml")
    assert unit.advice().endswith("loginctl enable-linger ann")
    (tmp_path / "ann").touch()
    assert unit.advice() is None
