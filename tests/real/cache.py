"""Where scripts/test --all installs the real programs, and what to do when one is missing."""

import os
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("AGENTMESH_TEST_CACHE") or Path.home() / ".cache" / "agentmesh-tests")


def require(path_or_condition, why):
    """Skips unless the path exists or the condition holds. With AGENTMESH_REQUIRE_REAL=1 it fails."""
    if path_or_condition.exists() if isinstance(path_or_condition, Path) else path_or_condition:
        return
    if os.environ.get("AGENTMESH_REQUIRE_REAL") == "1":
        pytest.fail(why, pytrace=False)
    pytest.skip(why)
