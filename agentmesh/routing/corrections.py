"""A person corrects a running chain. No turn closes without having had every correction that is its due."""

from __future__ import annotations

from agentmesh.envelope import Answer, Envelope, Kind
from agentmesh.errors import Reason, Refused
from agentmesh.routing import failures, limits, notices, router
from agentmesh.routing.chain import Chain, Correction, Held
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.step import Step


def steer(step: Step, id: str, text: str) -> None:
    chain = step.chain
    step.changed = step.corrects = not chain.ended and all(id != other.id for other in chain.corrections)
    if not step.changed:
        return
    if len(chain.corrections) >= limits.MOST_CORRECTIONS:
        raise Refused(
            f"A chain takes {limits.MOST_CORRECTIONS} corrections. Stop it, and ask anew.",
            reason=Reason.TOO_LARGE,
        )
    chain.corrections.append(Correction(id=id, text=text))
    agents = ", ".join(dict.fromkeys(turn.agent for turn in chain.open.values()))
    step.entry.messages.append(step.message(Kind.REQUEST, chain.origin.peer, agents, text))


def due(chain: Chain, card: AgentCard, message: Envelope) -> tuple[str, ...]:
    """An agent that gets only its task's own words hears of a correction through its caller."""
    if card.briefing == "task" and message.callers:
        return ()
    return tuple(correction.text for correction in chain.corrections)


def restart(step: Step, turn_id: str) -> tuple[Reason, str] | None:
    """Has a turn start again, for the price of one more. Returns the limit that forbids it, if any."""
    chain, turn = step.chain, step.chain.open[turn_id]
    if limit := limits.reached(chain, step.card(turn.agent), turn.hops_left):
        return limit[0], notices.not_corrected(*limit, turn.agent)
    limits.charge(chain, turn.hops_left)
    chain.ran += 1
    turn.restarts += 1
    failures.catch(chain, (id for outcome in turn.calls.values() if outcome for id in outcome.failures))
    # What the person has answered still holds. What agents have answered predates the correction.
    void = [id for id, outcome in turn.calls.items() if outcome is None or id not in turn.questions]
    turn.calls |= dict.fromkeys(void, Answer(agent="", reason=Reason.ABANDONED))
    turn.occurrences = {}
    router.cancel_calls(step, void)
    return None


def forgo(step: Step, turn_id: str, reason: Reason, why: str) -> None:
    """A turn that can't start again closes with the answer that it has. Going on gives it the correction."""
    turn, step.cause = step.chain.open[turn_id], turn_id
    failures.blame(step.chain, turn_id, reason)
    step.hold(turn_id, reason, Held(answers=turn.answers, work=turn.work))
    step.notify(reason, why)
