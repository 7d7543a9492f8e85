"""Has the user's own service manager keep ``agentmesh up`` running."""

from __future__ import annotations

import sys
from pathlib import Path

from agentmesh.service.launchd import LaunchAgent
from agentmesh.service.manager import Service
from agentmesh.service.systemd import UserUnit


def service_of(config: Path) -> Service:
    """The service of this mesh.toml, whether or not either exists."""
    # The file may be a link, and its .env lies beside the link.
    config = config.parent.resolve() / config.name
    return LaunchAgent(config) if sys.platform == "darwin" else UserUnit(config)
