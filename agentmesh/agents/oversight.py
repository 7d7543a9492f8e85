"""Connects the turns that run in this process with the rest of the mesh."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from agentmesh.agents.runner import AgentRunner
from agentmesh.agents.running import RunningTurn
from agentmesh.calls.sources import Inquiry, Refusal, Suspect, Waiting, inquiry_key
from agentmesh.chains.engine import Cancellation, Draft, Engine, Steered, draft_key
from agentmesh.envelope import Kind
from agentmesh.errors import BusError
from agentmesh.routing import corrections, limits, questions, router
from agentmesh.routing.chain import Chain
from agentmesh.tasks import background, every

_CHECK_EVERY = 3.0
# Behind a shorter one, a notice would come about when the answer does.
_LONG_TURN = 10.0
# A call and the connector's announcement of it travel apart, and either may come first.
_TIME_FOR_ANNOUNCEMENT = 2.0


class Oversight:
    """Brings this process's turns what other processes have to say to them, and answers for them."""

    def __init__(self, engine: Engine, runners: Callable[[], Iterable[AgentRunner]]) -> None:
        self._engine = engine
        self._bus = engine.bus
        self._runners = runners
        self._answering: dict[str, anyio.CancelScope] = {}
        self._tasks: TaskGroup

    def turns(self) -> Iterator[RunningTurn]:
        return (turn for runner in self._runners() for turn in runner.turns.values() if not turn.ended)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        signals = self._bus.signals
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(signals.listen("cancel", Cancellation, self._cancel))
            await stack.enter_async_context(signals.listen("waiting", Waiting, self._note_wait))
            await stack.enter_async_context(signals.listen("refusal", Refusal, self._note_refusal))
            tasks = self._tasks = await stack.enter_async_context(background())

            def steer(steered: Steered) -> None:
                tasks.start_soon(self._steer, steered)

            await stack.enter_async_context(signals.listen("steered", Steered, steer))
            tasks.start_soon(every, _CHECK_EVERY, self._check)
            yield

    async def answer_for(self, agents: Collection[str]) -> None:
        """Takes other processes' questions about the turns of these agents, and of no others."""
        for name in self._answering.keys() - agents:
            self._answering.pop(name).cancel()
        added = {name: anyio.CancelScope() for name in agents if name not in self._answering}
        self._answering |= added
        for name, scope in added.items():
            await self._tasks.start(self._answer, name, scope)

    async def _answer(self, agent: str, scope: anyio.CancelScope, *, task_status: TaskStatus[None]) -> None:
        async with (
            self._bus.signals.serve([draft_key(agent)], Draft, self._draft),
            self._bus.signals.serve([inquiry_key(agent)], Inquiry, self._inquire),
        ):
            task_status.started()
            with scope:
                await anyio.sleep_forever()

    def _cancel(self, cancellation: Cancellation) -> None:
        for turn in self.turns():
            if turn.message.id in cancellation.turns:
                turn.cancel()

    def _note_wait(self, waiting: Waiting) -> None:
        if turn := self._find(waiting.turn):
            turn.note_wait(waiting.call, waiting.waiting)

    def _note_refusal(self, refusal: Refusal) -> None:
        if turn := self._find(refusal.turn):
            turn.note_refusal(refusal.reason)

    async def _draft(self, question: Draft) -> Draft:
        turn = self._find(question.turn)
        return Draft(question.turn, turn.draft, turn.meter.spending) if turn else Draft("")

    def _find(self, id: str) -> RunningTurn | None:
        return next((turn for turn in self.turns() if turn.message.id == id), None)

    async def _check(self) -> None:
        """The signal of a stop, a correction or a wait's end can get lost. The chain's record can't."""
        for turn in [turn for turn in self.turns() if time.time() - turn.began > 1]:
            if turn.ended:
                continue
            waits = list(turn.outside_waits)
            entry, _ = await self._bus.chains.head(turn.message.chain)
            if turn.ended:
                continue
            stored = entry and entry.chain.open.get(turn.message.id)
            if entry and not stored:
                turn.cancel()
                continue
            if entry:
                self._pass_corrections(turn, entry.chain)
            if not stored or None not in stored.calls.values():
                for call in waits:
                    turn.note_wait(call, False)
            await self._withdraw_unawaited(turn, stored.open_questions if stored else [])
            if time.time() - turn.began > _LONG_TURN:
                await self._tell_those_behind(turn)
            # Whoever has been asked a question should not think that the agent is about to write.
            if turn.message.origin.via and not (entry and questions.open_in(entry.chain)):
                await turn.show("typing")

    async def _steer(self, steered: Steered) -> None:
        # After an error, the next check does it.
        with suppress(BusError):
            turns = [turn for turn in self.turns() if turn.message.chain == steered.chain]
            if turns and (entry := (await self._bus.chains.head(steered.chain))[0]):
                for turn in turns:
                    self._pass_corrections(turn, entry.chain)

    def _pass_corrections(self, turn: RunningTurn, chain: Chain) -> None:
        message, card = turn.message, turn.card
        if due := corrections.due(chain, card, message):
            turn.steering.hear(due, may_restart=not limits.reached(chain, card, message.hops_left))

    async def _withdraw_unawaited(self, turn: RunningTurn, open_questions: list[str]) -> None:
        """A host may give up on its call. The person's next message must not go to nobody."""
        before, turn.unawaited = turn.unawaited, [] if turn.is_waiting else open_questions
        for id in set(before) & set(turn.unawaited):
            withdraw = partial(router.abandon, turn_id=turn.message.id, call_id=id)
            await self._engine.advance(turn.message.chain, withdraw)

    async def _tell_those_behind(self, turn: RunningTurn) -> None:
        async for seq, message in self._bus.mailboxes.messages(turn.claim.mailbox, turn.told_through):
            if message.kind is Kind.REQUEST and message.origin.person:
                await self._engine.advance(
                    message.chain, partial(router.note_queued, turn_id=message.id), known=message
                )
            turn.told_through = seq

    async def _inquire(self, inquiry: Inquiry) -> Suspect:
        runners = [runner for runner in self._runners() if runner.agent.card.name == inquiry.agent]

        def running() -> list[RunningTurn]:
            return [turn for runner in runners for turn in runner.turns.values() if not turn.ended]

        if inquiry.host_session is not None:
            # The host has named its session, so a turn that isn't bound to it isn't the caller.
            return _suspect(
                next((t for t in running() if inquiry.host_session in t.host_sessions), None), exact=True
            )
        if inquiry.call and any(runner.agent.connector.traits.announces_calls for runner in runners):
            with anyio.move_on_after(_TIME_FOR_ANNOUNCEMENT):
                while turns := running():
                    matches = [
                        (call, turn) for turn in turns for call in turn.expected if call[1] == inquiry.call
                    ]
                    if matches:
                        call, turn = min(matches, key=lambda match: match[0])
                        turn.expected.remove(call)
                        return _suspect(turn, exact=True)
                    await anyio.sleep(0.02)
        return _suspect(min(running(), key=lambda turn: turn.message.hops_left, default=None), exact=False)


def _suspect(turn: RunningTurn | None, *, exact: bool) -> Suspect:
    if turn is None:
        return Suspect()
    return Suspect(mailbox=turn.claim.mailbox, hops_left=turn.message.hops_left, exact=exact)
