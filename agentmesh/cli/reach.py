"""Finds the mesh that a command is to talk to."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agentmesh.errors import ConfigError, NotRunning, Reason, Refused

if TYPE_CHECKING:
    from agentmesh.client.door import DoorClient


@asynccontextmanager
async def stored_mesh(path: Path | None) -> AsyncIterator[DoorClient]:
    """Enough to read and change what is stored. On an outside NATS server, no node need be running."""
    from agentmesh.client.connect import connect

    async with connect(path) as client:
        yield client


@asynccontextmanager
async def running_mesh(path: Path | None) -> AsyncIterator[DoorClient]:
    """For a command that waits for an answer, which nothing would give without a node."""
    from agentmesh.bus.roll_call import call_the_roll
    from agentmesh.config import load_config

    config = load_config(path, only=())
    async with stored_mesh(path) as client:
        if config.nats.url and not await call_the_roll(client.services.bus, linger=0):
            raise no_node(config.mesh.name)
        yield client


def no_node(mesh: str) -> NotRunning:
    return NotRunning(f"No node of the mesh {mesh!r} is running. Start one with `agentmesh up`.")


def is_agent() -> bool:
    """Whether an agent runs this command."""
    return bool(os.environ.get("AGENTMESH_TOKEN"))


def require_person(act: str) -> None:
    """The client refuses too, but an agent's shell may have no mesh.toml to get that far with."""
    if is_agent():
        raise Refused(
            f"An agent can't {act}, and $AGENTMESH_TOKEN says that this is one.", reason=Reason.NOT_ALLOWED
        )


def agent_shell(path: Path | None) -> tuple[str, str] | None:
    """The node's address and the agent's token, if an agent runs this command and means its own mesh."""
    url, token = os.environ.get("AGENTMESH_URL"), os.environ.get("AGENTMESH_TOKEN")
    return (url, token) if url and token and (path is None or _is_own(path)) else None


def _is_own(path: Path) -> bool:
    from agentmesh.config import find_config

    own = os.environ.get("AGENTMESH_CONFIG")
    try:
        return own is not None and (path == Path(own) or find_config(path).samefile(find_config(own)))
    except ConfigError:
        return False
