"""The client that front doors are given."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.calls.sources import call_digest, locate
from agentmesh.calls.tokens import Bearer
from agentmesh.client.client import Client
from agentmesh.errors import BusError, UnknownAgent
from agentmesh.hosting.services import Services
from agentmesh.hosting.tools import unreachable
from agentmesh.routing.directory import Directory
from agentmesh.spending.pages import DAY
from agentmesh.spending.reports import Report, reports


class DoorClient(Client):
    """A ``Client`` that can also act for the holder of an agent's token. What it adds is not public."""

    @property
    def bearer(self) -> Bearer:
        """The agent that this client acts for."""
        assert self._bearer is not None
        return self._bearer

    @property
    def services(self) -> Services:
        """For a door that is a chat too, and runs a channel's commands."""
        return self._services

    @property
    def is_an_agents(self) -> bool:
        return self._bearer is not None

    def require_person(self, act: str) -> None:
        self._require_person(act)

    @property
    def directory(self) -> Directory:
        return self._services.engine.directory

    @property
    def is_connected(self) -> bool:
        return self._services.bus.wire.client.is_connected

    async def for_token(self, token: str) -> DoorClient | None:
        """A client whose calls are those of the token's agent. None if it is no agent's."""
        bearer = self._services.tokens.check(token)
        try:
            is_known = bearer and (await self._services.intake.find(bearer.agent)).name == bearer.agent
        except UnknownAgent:
            return None
        return DoorClient(self._services, bearer) if is_known else None

    def in_session(self, host_session: str | None) -> DoorClient:
        """Calls from outside any turn then share one session of the callee."""
        return DoorClient(self._services, self._bearer, host_session)

    async def use_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        try:
            source = await locate(self._services.bus, self.bearer, call=call_digest(name, arguments))
        except BusError as error:
            return unreachable(error)
        return await self._services.tools.call(source, name, arguments)

    async def usage_today(self) -> list[Report]:
        """By agent, and by peer."""
        return await reports(self._services.ledger, ["agent", "peer"], time.time() // DAY * DAY)

    async def backlog(self) -> dict[tuple[str, str], int]:
        """How many messages wait or run, by role and name."""
        counts, directory = await self._services.bus.mailboxes.waiting_by_owner(), self.directory
        owners = [Owner("agent", name) for name in directory.agents]
        owners += [Owner("channel", name) for name in directory.channels]
        return {(owner.role, owner.name): counts.get(owner.key, 0) for owner in owners}
