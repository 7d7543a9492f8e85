"""What every turn of one agent works with."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from agentmesh.connector import AgentConnector
from agentmesh.hosting.context import ConnectorContext
from agentmesh.hosting.services import Services
from agentmesh.hosting.supervisor import Supervisor
from agentmesh.hosting.workspace import Workspace
from agentmesh.routing.directory import AgentCard
from agentmesh.settings import AgentOptions


@attrs.frozen(kw_only=True)
class Agent:
    """An agent as this process runs it."""

    card: AgentCard
    connector: AgentConnector
    context: ConnectorContext
    services: Services
    supervisor: Supervisor
    #: Whether another process has been seen to run it too.
    is_shared: Callable[[], bool]

    @property
    def options(self) -> AgentOptions:
        return self.context.options

    @property
    def workspace(self) -> Workspace | None:
        """None unless it works on this machine's disk."""
        if self.connector.traits.workspace or self.options.workspace is not None:
            return Workspace(self.context.workspace_path, private=self.context.root)
        return None
