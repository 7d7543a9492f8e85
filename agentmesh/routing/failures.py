"""What a failure costs a chain, and who makes up for it."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from agentmesh.envelope import Kind
from agentmesh.errors import LIMITS, Reason
from agentmesh.routing import handover, limits, notices
from agentmesh.routing.chain import Chain, OpenTurn, StandIn
from agentmesh.routing.step import Step


def blame(chain: Chain, turn_id: str, reason: str) -> None:
    """Records a cause for the chain's status. The first of each sort stands."""
    if reason in LIMITS:
        chain.stopped = chain.stopped or reason
        return
    if chain.failed and not chain.failures:
        # From a record that doesn't say whose it was, so nobody can catch it.
        chain.failures[""] = chain.failed
    chain.failures[turn_id] = reason
    chain.failed = chain.failed or reason


def inherited(turn: OpenTurn) -> tuple[str, ...]:
    """The failures that are this turn's to deal with: of those it asked, and of those it stands in for."""
    asked = (id for outcome in turn.calls.values() if outcome for id in outcome.failures)
    return (*(turn.stand_in.failures if turn.stand_in else ()), *asked)


def catch(chain: Chain, failures: Iterable[str]) -> None:
    if [id for id in failures if chain.failures.pop(id, None)]:
        chain.failed = next(iter(chain.failures.values()), None)


def fallbacks(step: Step, turn_id: str, turn: OpenTurn) -> list[str]:
    """Who could take this turn's message now, in order."""
    message, directory = step.known, step.directory
    if message is None or message.id != turn_id:
        return []
    channel = directory.channels.get(message.origin.via or "")
    sender = step.card(turn.caller.agent) if turn.caller else channel
    # Whoever waits for this answer can't be the one to give it.
    waiting = [caller.agent for caller in message.callers if caller.blocking or caller == turn.caller]
    return [
        name
        for name in (turn.stand_in.others if turn.stand_in else step.card(turn.agent).fallback)
        if name in directory.agents
        and name not in (turn.agent, *waiting)
        and (sender is None or sender.may_reach(name))
    ]


def pass_on(step: Step, turn_id: str, turn: OpenTurn, reason: str, failures: tuple[str, ...]) -> bool:
    """Gives a closed turn's message to its next fallback, if there is one and the limits allow."""
    names = [] if reason in (*LIMITS, Reason.DAMAGED) else fallbacks(step, turn_id, turn)
    if not names:
        return False
    assert step.known is not None
    name, meant_for = names[0], turn.stand_in.meant_for if turn.stand_in else turn.agent
    message = attrs.evolve(
        step.known,
        id=step.chain.next_id(),
        recipient=name,
        time=step.now,
        session="",
        hops_left=turn.hops_left,
        max_turns=None,
        interim=False,
    )
    if message.kind is Kind.TASK and turn.work.enclosed:
        message = attrs.evolve(message, files=handover.files_for(step, name, turn.work.enclosed))
    if not limits.reached(step.chain, step.card(name), message.hops_left):
        step.notify(
            Reason.FALLBACK, notices.stands_in(name, turn.agent, reason), about=f"{name} {turn.agent}"
        )
    stand_in = StandIn(meant_for=meant_for, others=tuple(names[1:]), failures=failures)
    work = attrs.evolve(turn.work, given=message.files) if message.kind is Kind.TASK else turn.work
    return step.grant(message, turn.answers, attrs.evolve(work, life=None), stand_in) is None
