"""What a connector gets to work with."""

from __future__ import annotations

import logging
import os
import sysconfig
from collections.abc import Callable
from pathlib import Path

import attrs

from agentmesh.config.env_file import inheritable
from agentmesh.config.model import Config
from agentmesh.errors import UsageError
from agentmesh.redaction import get_logger
from agentmesh.settings import AgentOptions
from agentmesh.turn import Store, Turn

_COLLECTORS_SECRETS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


@attrs.define(kw_only=True)
class ConnectorContext:
    """The mesh's ``Context``. With only its first four fields it serves ``check``, which has no mesh."""

    name: str
    config: Config
    #: The mesh's state folder.
    root: Path
    options: AgentOptions = attrs.Factory(AgentOptions)
    bus_store: Store | None = None
    #: For an agent: its own token, and the address of the node's HTTP listener.
    token: str | None = attrs.field(default=None, repr=False)
    url: str | None = None
    report: Callable[[str | None], None] = lambda problem: None

    @property
    def log(self) -> logging.Logger:
        return get_logger(f"agentmesh.connector.{self.name}")

    @property
    def store(self) -> Store:
        if self.bus_store is None:
            raise UsageError("context.store is there only while the mesh runs.")
        return self.bus_store

    @property
    def base_dir(self) -> Path:
        return self.config.base_dir

    @property
    def state_dir(self) -> Path:
        return self._private(self.root / "connectors" / self.name)

    @property
    def workspace(self) -> Path:
        path = self.workspace_path
        if self.options.workspace is None:
            return self._private(path)
        path.mkdir(parents=True, exist_ok=True)
        return path

    @property
    def workspace_path(self) -> Path:
        """Where the workspace is, or would be."""
        if self.options.workspace is None:
            return (self.root / "workspaces" / self.name).absolute()
        return (self.base_dir / self.options.workspace).absolute()

    def environment(self, turn: Turn | None = None) -> dict[str, str]:
        ours = {
            "AGENTMESH_AGENT": self.name,
            "AGENTMESH_TOKEN": turn.tools.token if turn else self.token,
            "AGENTMESH_SESSION": turn and turn.session_key,
            "AGENTMESH_URL": self.url,
            "AGENTMESH_CONFIG": self.config.path and str(self.config.path),
        }
        hidden = {*self.config.secret_variables, *_COLLECTORS_SECRETS, *ours}
        environment = {name: value for name, value in inheritable().items() if name not in hidden}
        # So that an agent's shell finds `agentmesh`, also when no virtual environment is active.
        environment["PATH"] = os.pathsep.join(
            [environment.get("PATH", os.defpath), sysconfig.get_path("scripts")]
        )
        return environment | {name: value for name, value in ours.items() if value}

    def _private(self, path: Path) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path.absolute()
