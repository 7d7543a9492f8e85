"""Brings a person's corrections into a running turn."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from agentmesh.agents.agent import Agent
from agentmesh.connector import TakesSteering
from agentmesh.envelope import Envelope
from agentmesh.errors import MeshError, Reason, describe
from agentmesh.routing import prompt
from agentmesh.turn import Turn

# A blocked caller that starts again calls this turn off, so starting before it would waste a turn.
_TIME_FOR_A_CALLER = 1.0


class Corrected(MeshError):
    """Ends an attempt that must start again, since its host could not take a correction in."""

    reason = Reason.STEERED


class Steering:
    """How many of its chain's corrections one attempt has had, and the offer of the rest to its host."""

    def __init__(self, agent: Agent, message: Envelope, end_attempt: Callable[[Corrected], None]) -> None:
        self._agent = agent
        self._blocked_callers = sum(caller.blocking for caller in message.callers if caller.turn)
        self._end_attempt: Callable[[Corrected], None] | None = end_attempt
        #: None until the connector has its turn.
        self.turn: Turn | None = None
        self.taken = 0
        self._offer: asyncio.Task[None] | None = None
        self._due: Sequence[str] = ()
        self._may_restart = False

    def begin(self, turn: Turn) -> None:
        self.turn, self.taken = turn, len(turn.corrections)
        self.hear(self._due, may_restart=self._may_restart)

    def hear(self, due: Sequence[str], *, may_restart: bool) -> None:
        """With no turn left to start again in, the attempt is left to finish."""
        self._due, self._may_restart = max(due, self._due, key=len), may_restart
        if self.turn and self._offer is None and len(self._due) > self.taken:
            self._offer = asyncio.create_task(self._offer_all(self.turn))

    def end(self) -> None:
        # Both refer back to the running turn, and a cycle would leave all of it to the collector.
        self.turn = self._end_attempt = None
        if self._offer:
            self._offer.cancel()

    async def _offer_all(self, turn: Turn) -> None:
        while news := self._due[self.taken :]:
            if not await self._is_taken(turn, prompt.corrected(news, is_restart=False)):
                await asyncio.sleep(self._blocked_callers * _TIME_FOR_A_CALLER)
                if self._may_restart and self._end_attempt:
                    self._end_attempt(Corrected("It starts again with a correction."))
                return
            self.taken += len(news)
        self._offer = None

    async def _is_taken(self, turn: Turn, text: str) -> bool:
        connector = self._agent.connector
        try:
            return isinstance(connector, TakesSteering) and await connector.steer(turn, text)
        except Exception as error:
            self._agent.context.log.warning("%s took no correction in: %s", turn.agent, describe(error))
            return False
