"""An ACP program's keys: all that its pool and its checkup need to know of the connector."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import attrs

from agentmesh import values
from agentmesh.builtin.acp.dialect import Dialect, Launch
from agentmesh.connector import AgentConnector, Context
from agentmesh.values import positive


# Without slots, so that a connector can also inherit its keys from elsewhere.
@attrs.define(kw_only=True, eq=False, slots=False)
class AcpProgram(AgentConnector):
    """How an ACP program is started, and the bounds on its processes."""

    dialect: ClassVar[Dialect] = Dialect()

    #: Whether its sessions get the mesh tools.
    tools: bool = True
    #: The program's mode for every session, in place of one that asks.
    acp_mode: str | None = None
    max_processes: int = attrs.field(default=8, validator=positive)
    #: A process is replaced when it has held this many sessions, or has grown past this size.
    max_sessions: int = attrs.field(default=100, validator=positive)
    max_memory: int = attrs.field(default=10**9, converter=values.byte_size, validator=positive)
    #: How long a session, or a process other than the first, may be idle.
    idle_close: float = attrs.field(default=300.0, converter=values.seconds)
    #: Of a process's idle sessions, no more than this many stay open.
    max_idle: int = attrs.field(default=8, validator=attrs.validators.ge(0))
    #: How long it may take to start, or to open a session.
    start_timeout: float = attrs.field(default=90.0, converter=values.seconds, validator=positive)
    #: How long it may take to stop a cancelled turn.
    cancel_timeout: float = attrs.field(default=10.0, converter=values.seconds, validator=positive)

    def dialect_of(self, name: str) -> Dialect:
        """For the program that greets us with this name."""
        return self.dialect

    @abstractmethod
    def launch(self, context: Context) -> Launch:
        """May raise ``ConnectorError``."""

    async def prepared(self, context: Context) -> Launch:
        """The launch, with whatever must first be asked of the program."""
        return self.launch(context)
