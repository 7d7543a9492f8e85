"""A whole mesh.toml, with its connectors made."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import attrs

from agentmesh.connector import AgentConnector, ChannelConnector
from agentmesh.settings import (
    AgentOptions,
    ChannelOptions,
    HttpSettings,
    MeshSettings,
    NatsSettings,
    Route,
    Schedule,
)


@attrs.frozen(kw_only=True)
class AgentEntry:
    """One ``[agents.NAME]``."""

    name: str
    type: str
    options: AgentOptions
    #: None for an agent that another process runs.
    connector: AgentConnector | None


@attrs.frozen(kw_only=True)
class ChannelEntry:
    """One ``[channels.NAME]``."""

    name: str
    type: str
    options: ChannelOptions
    #: None for a channel that another process runs.
    connector: ChannelConnector | None


@attrs.frozen(kw_only=True)
class Config:
    """A whole mesh, as one process sees it. Disabled connectors are left out."""

    #: The file that it came from, if any.
    path: Path | None = None
    mesh: MeshSettings = attrs.Factory(MeshSettings)
    nats: NatsSettings = attrs.Factory(NatsSettings)
    #: None when there is no ``[http]`` table.
    http: HttpSettings | None = None
    agents: Mapping[str, AgentEntry] = attrs.Factory(dict)
    channels: Mapping[str, ChannelEntry] = attrs.Factory(dict)
    routes: tuple[Route, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    identities: Mapping[str, tuple[str, ...]] = attrs.Factory(dict)
    #: Environment variables that hold the file's secrets. Agents' processes don't inherit them.
    secret_variables: frozenset[str] = frozenset()

    @property
    def base_dir(self) -> Path:
        return self.path.parent if self.path else Path.cwd()
