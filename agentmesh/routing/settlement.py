"""The way back: answers go to whoever asked, the tasks of a turn are joined, and finished work is kept."""

from __future__ import annotations

from collections.abc import Iterable

from agentmesh.envelope import Answer, Caller, Kind
from agentmesh.routing import notices
from agentmesh.routing.chain import OpenTurn
from agentmesh.routing.step import Step


def settle(step: Step, caller: Caller | None, answer: Answer) -> None:
    """Gives the outcome of a task to whoever asked, and on up the stack for as long as nobody answers."""
    chain = step.chain
    # A loop, since a ring can stack up more callers than Python allows frames.
    while caller and caller.turn is not None:
        if caller.blocking and (asker := chain.open.get(caller.turn)):
            asker.calls[caller.task] = answer
            if answer.given:
                result = step.message(
                    Kind.RESULT,
                    answer.agent,
                    caller.agent,
                    answer.text,
                    answer.files,
                    hops_left=answer.hops_left,
                )
                step.entry.messages.append(result)
                # Every later entry repeats the state, so the text stays out of it.
                asker.calls[caller.task] = Answer(agent=answer.agent, held_by=result.id)
                step.mirror(Kind.RESULT, answer.agent, caller.agent, answer.text, answer.files)
            return
        join = chain.joins.get(caller.turn)
        if join is None or caller.blocking:
            break
        join.tasks[caller.task] = answer
        unanswered = _join(step, caller.turn, newest=answer)
        if unanswered is None:
            return
        caller, answer = join.caller, unanswered
    if answer.given:
        step.reply(answer)


def resolve(step: Step, turn_id: str) -> None:
    caller = step.chain.joins[turn_id].caller
    if unanswered := _join(step, turn_id):
        settle(step, caller, unanswered)


def _join(step: Step, turn_id: str, newest: Answer | None = None) -> Answer | None:
    """Sends a turn's result once all its tasks have settled. If none can go, returns the turn's outcome."""
    join = step.chain.joins[turn_id]
    answers = tuple(answer for answer in join.tasks.values() if answer)
    given = [answer for answer in answers if answer.given]
    complete = join.sender != "running" and len(answers) == len(join.tasks)
    refusal = None
    if complete:
        del step.chain.joins[turn_id]
        if join.sender == "failed":
            rescue(step, given)
            return None
        hops_left = min(answer.hops_left for answer in answers)
        if not given:
            cause = next((answer for answer in answers if answer.reason), answers[0])
            return Answer(agent=join.agent, hops_left=hops_left, reason=cause.reason, detail=cause.detail)
        result = step.message(
            Kind.RESULT,
            ", ".join(dict.fromkeys(answer.agent for answer in given)),
            join.agent,
            notices.joined(answers),
            tuple(file for answer in given for file in answer.files),
            hops_left=hops_left,
            caller=join.caller,
        )
        refusal = step.grant(result, answers)
    if refusal:
        rescue(step, given)
    elif newest and newest.given:
        step.mirror(Kind.RESULT, newest.agent, join.agent, newest.text, newest.files)
    return refusal


def rescue(step: Step, answers: Iterable[Answer]) -> None:
    for answer in answers:
        if answer.given:
            step.reply(answer)


def line_of_work(turn: OpenTurn) -> str:
    return turn.caller.task if turn.caller else turn.agent


def keep_unheard(step: Step, turn: OpenTurn) -> None:
    if not step.chain.replied and (given := [answer for answer in turn.answers if answer.given]):
        step.chain.unheard.setdefault(line_of_work(turn), []).extend(given)


def wind_up(step: Step) -> None:
    if step.chain.ended:
        rescue(step, [answer for answers in step.chain.unheard.values() for answer in answers])
