import subprocess
from pathlib import Path

import pytest

RELEASE = "5fb5dda"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the first release's code, manual and examples, from this repository's history."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "agentmesh", "README.md", "examples"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
    )
    if archive.returncode:
        pytest.skip("This checkout lacks the release's commit.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
