"""The way back: answers go to whoever asked, the tasks of a turn are joined, and finished work is kept."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from agentmesh.envelope import Answer, Caller, Kind
from agentmesh.errors import ALLOWANCES, LIMITS
from agentmesh.routing import limits, notices
from agentmesh.routing.chain import Join, OpenTurn, Shelved, Work
from agentmesh.routing.files import merged
from agentmesh.routing.step import Step
from agentmesh.routing.text.courtesies import is_courtesy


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
                step.record(result)
                asker.work = _with_results(asker.work, [answer])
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
    refusal = None
    if join.sender != "running" and len(answers) == len(join.tasks):
        del step.chain.joins[turn_id]
        given = [answer for answer in answers if answer.given]
        if join.sender == "failed":
            rescue(step, given)
            return None
        hops_left = min(answer.hops_left for answer in answers)
        card = step.card(join.agent)
        limit = limits.reached(step.chain, card, hops_left)
        is_cut_short = any(answer.reason in ALLOWANCES for answer in answers)
        if step.chain.origin.person and (is_cut_short or (limit and given)):
            step.chain.shelved[turn_id] = Shelved(join, step.chain.stack(join.caller))
        if not given and (not card.hear_failures or limit):
            return _unanswered(step, join, answers, hops_left)
        result = step.message(
            Kind.RESULT,
            ", ".join(dict.fromkeys(answer.agent for answer in given or answers)),
            join.agent,
            notices.joined(answers),
            tuple(file for answer in given for file in answer.files),
            hops_left=hops_left,
            caller=join.caller,
        )
        if refusal := step.grant(result, answers, _with_results(join.work, given)):
            # The origin has the interim words of its own agent already.
            rescue(
                step, [*(join.work.interim if join.caller else ()), *finished(join.agent, join.work, given)]
            )
    if not refusal and newest and newest.given:
        step.mirror(Kind.RESULT, newest.agent, join.agent, newest.text, newest.files)
    return refusal


def _unanswered(step: Step, join: Join, answers: tuple[Answer, ...], hops_left: int) -> Answer:
    """The outcome of a turn that handed over, and gets no other."""
    cause = next((answer for answer in answers if answer.reason), answers[0])
    # The origin has the notice and `Result.interim`. An agent that asked would get nothing.
    if join.work.interim and (cause.reason is None or (join.caller and cause.reason not in LIMITS)):
        words = _as_one(join.agent, join.work.interim, hops_left)
        if join.caller:
            return words
        step.reply(words, interim=True)
    failures = tuple(id for answer in answers for id in answer.failures)
    return Answer(
        agent=join.agent, hops_left=hops_left, reason=cause.reason, detail=cause.detail, failures=failures
    )


def conclude(step: Step, turn: OpenTurn, answer: Answer) -> bool:
    """Settles an agent's last words, with what it gathered on the way. False if it has said nothing."""
    work, chain = turn.work, step.chain
    if work.interim and not answer.files and (not answer.text or is_courtesy(answer.text)):
        # It has added nothing, so the results are passed on as well.
        results = [*chain.unheard.pop(line_of_work(turn), ()), *finished(turn.agent, turn.work, turn.answers)]
        if turn.caller:
            words = _as_one(turn.agent, [*work.interim, *results], answer.hops_left)
            settle(step, turn.caller, words)
        else:
            words = _as_one(turn.agent, work.interim, answer.hops_left)
            step.reply(words, interim=True)
            rescue(step, _latest(results))
        return True
    if not answer.given:
        return False
    chain.unheard.pop(line_of_work(turn), None)
    if work.brought and not answer.files:
        answer = attrs.evolve(answer, files=work.brought)
    if turn.caller and work.interim:
        answer = _as_one(turn.agent, [*work.interim, answer], answer.hops_left)
    settle(step, turn.caller, answer)
    return True


def pass_by(step: Step, turn: OpenTurn) -> None:
    """Gives a closed turn's results to whoever waits for that turn, since its agent must not see them."""
    results = finished(turn.agent, turn.work, turn.answers)
    if turn.caller:
        settle(step, turn.caller, _as_one(turn.agent, [*turn.work.interim, *results], step.hops_after(turn)))
    else:
        rescue(step, results)


def _as_one(agent: str, parts: Sequence[Answer], hops_left: int) -> Answer:
    texts = [
        part.text if part.agent == agent else f"[{part.agent}] {part.text}" for part in parts if part.text
    ]
    files = merged(*(part.files for part in parts))
    return Answer(agent=agent, text="\n\n".join(texts), files=files, hops_left=hops_left)


def _with_results(work: Work, answers: Iterable[Answer]) -> Work:
    files = merged(*(answer.files for answer in answers))
    return attrs.evolve(work, given=merged(work.given, files), brought=merged(work.brought, files))


def finished(agent: str, work: Work, answers: Iterable[Answer]) -> list[Answer]:
    """The results that an agent has in hand, and the other files that results have brought it."""
    given = [answer for answer in answers if answer.given]
    names = {file.name for answer in given for file in answer.files}
    if others := tuple(file for file in work.brought if file.name not in names):
        given.append(Answer(agent=agent, files=others))
    return given


def _latest(answers: Sequence[Answer]) -> list[Answer]:
    """Without the files that a later answer replaces."""
    kept, later = [], set[str]()
    for answer in reversed(answers):
        kept.append(attrs.evolve(answer, files=tuple(f for f in answer.files if f.name not in later)))
        later |= {file.name for file in answer.files}
    return kept[::-1]


def rescue(step: Step, answers: Iterable[Answer]) -> None:
    for answer in answers:
        if answer.given:
            step.reply(answer)


def line_of_work(turn: OpenTurn) -> str:
    return turn.caller.task if turn.caller else turn.agent


def keep_unheard(step: Step, turn: OpenTurn) -> None:
    if not step.chain.replied and (given := finished(turn.agent, turn.work, turn.answers)):
        step.chain.unheard.setdefault(line_of_work(turn), []).extend(given)


def wind_up(step: Step) -> None:
    if step.chain.ended:
        rescue(step, _latest([answer for answers in step.chain.unheard.values() for answer in answers]))
