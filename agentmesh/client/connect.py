"""Connects to a mesh that some process is running."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from agentmesh.bus.bus import open_bus
from agentmesh.bus.embedded.server import running_server
from agentmesh.calls.advice import where_tokens_come_from
from agentmesh.client.door import DoorClient
from agentmesh.config import build, load_config
from agentmesh.errors import UsageError
from agentmesh.hosting.services import Services
from agentmesh.settings import MeshSettings, NatsSettings

Nats = str | Sequence[str] | Mapping[str, Any] | NatsSettings | None


@asynccontextmanager
async def connect(
    config: str | PathLike[str] | None = None, *, nats: Nats = None, name: str | None = None
) -> AsyncIterator[DoorClient]:
    """A client of a running mesh: the one that a mesh.toml describes, or ``name`` on a NATS server.

    If ``$AGENTMESH_TOKEN`` is set, what it sends counts as calls by that token's agent.
    """
    if nats is None:
        found = load_config(None if config is None else Path(config), only=())
        assert found.mesh.state_dir is not None
        settings, name = running_server(found.mesh.state_dir, found.nats), name or found.mesh.name
    elif config is None:
        settings, name = nats_settings(nats), name or MeshSettings().name
    else:
        raise UsageError("Give connect() a mesh.toml or nats=, not both.")
    async with open_bus(settings, build(MeshSettings, {"name": name}, "mesh").name) as bus:
        services = await Services.on(bus)
        token = os.environ.get("AGENTMESH_TOKEN")
        bearer = services.tokens.check(token) if token else None
        if token and bearer is None:
            advice = where_tokens_come_from(services.engine.directory)
            raise UsageError(
                f"$AGENTMESH_TOKEN is not a token of this mesh. Unset it, or correct it. {advice}"
            )
        yield DoorClient(services, bearer)


def nats_settings(nats: Nats) -> NatsSettings:
    if isinstance(nats, NatsSettings):
        return nats
    return build(NatsSettings, nats if isinstance(nats, Mapping) else {"url": nats or ()}, "nats")
