"""The client that front doors are given."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio

from agentmesh.bus.mail.mailboxes import Owner
from agentmesh.bus.records.table import Table
from agentmesh.calls.sources import call_digest, locate
from agentmesh.calls.tokens import Bearer
from agentmesh.chains import audience
from agentmesh.chains.admission import clean
from agentmesh.chains.intake import successor
from agentmesh.chat import Progress
from agentmesh.client.attending import Listeners
from agentmesh.client.client import Client
from agentmesh.envelope import Attachment, Origin
from agentmesh.errors import BusError, UnknownAgent, UsageError
from agentmesh.hosting.services import Services
from agentmesh.hosting.tools import unreachable
from agentmesh.result import Result
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import Directory
from agentmesh.routing.limits import NO_CAPS, Allowance
from agentmesh.spending.pages import DAY
from agentmesh.spending.reports import Report, reports
from agentmesh.tasks import Apart

T = TypeVar("T")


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
    def directory(self) -> Directory:
        return self._services.engine.directory

    @property
    def is_connected(self) -> bool:
        return self._services.bus.wire.client.is_connected

    async def for_token(self, token: str) -> DoorClient | None:
        """A client whose calls are those of the token's agent. None if it is no agent's."""
        bearer = self._services.tokens.check(token)
        try:
            is_known = bearer and (await self._services.intake.caller(bearer.agent)).name == bearer.agent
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

    def require_person(self, act: str) -> None:
        self._require_person(act)

    def origin_of(self, channel: str, peer: str) -> Origin:
        return Origin(channel=channel, peer=clean(peer))

    def records(self, name: str, cls: type[T]) -> Table[T]:
        """For what a door must remember from one process to the next. They last for ``retention``."""
        return self._services.bus.expiring(name, cls)

    async def begin(
        self,
        agent: str,
        text: str,
        files: Sequence[Attachment],
        origin: Origin,
        listeners: Listeners,
        timeout: float | None,
    ) -> Result:
        """A person's ``ask``, whose wait can end as that of ``stay_with`` can."""
        self._require_person("speak for a person")
        opening = await self._opening(
            agent, text, files, origin, None, NO_CAPS, watched=True, attended=listeners.can_be_asked
        )
        begin = partial(self._services.intake.begin, opening)
        return await self.stay_with(opening.chain, begin, listeners, timeout)

    async def go_on(
        self,
        chain: str,
        listeners: Listeners,
        timeout: float | None,
        on_begun: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint,
    ) -> Result:
        """Resumes a chain that a limit stopped, and stays with the new one."""
        self._require_person("renew an allowance")
        next_chain = successor(chain)
        if (await self._services.bus.chains.head(next_chain))[0]:
            raise UsageError(f"That work has gone on already, as chain {next_chain}.")

        async def resume() -> None:
            await self.resume(chain, questions=listeners.can_be_asked)
            await on_begun()

        return await self.stay_with(next_chain, resume, listeners, timeout)

    async def stay_with(
        self,
        chain: str,
        set_going: Callable[[], Awaitable[object]],
        listeners: Listeners,
        timeout: float | None,
    ) -> Result:
        """Waits for the end of a chain. Giving up stops it; an error from a listener only ends the wait."""

        async def stay() -> Result:
            # Listening comes first, since an approval that finds nobody is denied.
            async with self._attending(
                chain, listeners.on_progress, listeners.on_approval, listeners.on_question
            ):
                try:
                    await set_going()
                    result = await self.result(chain, timeout=timeout, on_message=listeners.on_message)
                except anyio.get_cancelled_exc_class():
                    await stop()
                    raise
            if result.status == "timeout":
                await stop()
            return result

        async def stop() -> None:
            with suppress(BusError):
                await self._services.stops.chain(chain)

        return await Apart.run(stay)

    async def file_of(self, chain: str, index: int) -> Attachment:
        """One of an ended chain's ``Result.attachments``, without loading the others."""
        async with self._following(chain) as follower:
            await follower.wait(0)
        return (await self._services.bus.files.load([follower.files[index]]))[0]

    async def show_to_followers(self, progress: Progress) -> None:
        """For a channel whose callers use ``follow``, since a chat's progress goes to its channel alone."""
        await self._services.bus.signals.send(f"progress.{audience.of(None, progress.chain)}", progress)

    async def state_of(self, chain: str) -> Chain | None:
        """None for a chain that has no record."""
        entry, _ = await self._services.bus.chains.head(chain)
        return entry.chain if entry else None

    async def continuation_of(self, chain: str) -> str | None:
        """The id of the chain that went on from this one, if one has."""
        return successor(chain) if await self.state_of(successor(chain)) else None

    async def so_far(self, chain: str, *, with_files: bool) -> tuple[Chain, Result]:
        """The state and the result of one moment, for a chain that has a record."""
        async with self._following(chain) as follower:
            await follower.wait(0)
            result = await follower.result(0) if with_files else follower.summary()
            return follower.entries[-1].chain, result

    async def lent_by(self, agent: str) -> Allowance | None:
        """What a call gets that any of the agent's running turns may have made. None if none is running."""
        source = await locate(self._services.bus, Bearer(agent, None))
        return await self._services.calls.allowance_for(source, agent, "") if source.turn else None

    async def backlog(self) -> dict[tuple[str, str], int]:
        """How many messages wait or run, by role and name."""
        counts, directory = await self._services.bus.mailboxes.waiting_by_owner(), self.directory
        owners = [Owner("agent", name) for name in directory.agents]
        owners += [Owner("channel", name) for name in directory.channels]
        return {(owner.role, owner.name): counts.get(owner.key, 0) for owner in owners}


class UsesClient:
    """A channel that is also a front door. The mesh gives it its client before it runs."""

    client: DoorClient
