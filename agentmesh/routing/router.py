"""The delegation protocol. Each public function applies one thing that happened to a chain."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from agentmesh.envelope import Answer, Caller, Kind, Origin, digest
from agentmesh.errors import Reason, Refused
from agentmesh.routing import failures, handover, limits, notices, settlement
from agentmesh.routing.chain import Enclosed, Held, Join, OpenTurn, Work
from agentmesh.routing.files import Files
from agentmesh.routing.prompt import label
from agentmesh.routing.step import Step


def request(
    step: Step,
    sender: str,
    agents: Sequence[str],
    text: str,
    files: Files = (),
    *,
    caller: Caller | None = None,
    line: int | None = None,
    sent: float | None = None,
) -> None:
    """Begins a chain with a message from outside, or from a ``caller`` that takes the answer as a reply."""
    hops_left = step.chain.hops_left
    kind = Kind.TASK if caller else Kind.REQUEST
    for agent in agents:
        message = step.message(kind, sender, agent, text, files, hops_left=hops_left, caller=caller)
        step.grant(attrs.evolve(message, line=line, sent=sent))


def delegate(step: Step, sender: str, agents: Sequence[str], text: str, files: Files = ()) -> None:
    """Begins a chain with an agent's tasks. Their result gives that agent a turn."""
    step.cause = step.chain.salt
    join = step.chain.joins[step.cause] = Join(agent=sender, sender="waiting")
    words = Answer(agent=sender, text=text, files=files, hops_left=step.chain.hops_left)
    handover.hand_over(step, step.cause, join, agents, words)
    # Nobody asked, so nobody is owed these words.
    join.work = Work(given=files)
    settlement.resolve(step, step.cause)


def post(step: Step, sender: str, text: str) -> None:
    """Begins a chain with an agent's words in a chat. Mentions hand over as they do in a reply."""
    if agents := handover.recipients(step, sender, text, (), caller=None, settled=()):
        delegate(step, sender, agents, text)
    else:
        step.reply(Answer(agent=sender, text=text))


def call(
    step: Step, turn_id: str, attempt: int, agent: str, text: str, files: Files | None, *, blocking: bool
) -> str:
    """A running turn asks or sends. Returns the call's id, which keys its outcome in ``calls``.

    With None for ``files``, the task carries those that the turn was given.
    """
    what = digest(agent, text, blocking, *(file.sha256 for file in files or ()))
    turn, id = begin_call(step, turn_id, attempt, what)
    join = step.chain.joins.get(turn_id)
    if id in turn.calls or (join and id in join.tasks):
        return id

    unseen = step.unseen(files or ())
    enclosed = Enclosed(named=files or (), all=turn.work.given if files is None else files)
    files = handover.files_for(step, agent, enclosed)
    caller = Caller(agent=turn.agent, turn=turn_id, task=id, blocking=blocking, session=turn.session)
    task = step.message(
        Kind.TASK,
        turn.agent,
        agent,
        text,
        files,
        hops_left=step.hops_after(turn),
        caller=caller,
        id=id,
    )
    noticed = tuple(step.chain.noticed)
    if agent == turn.agent and blocking:
        refusal: Answer | None = step.refuse(task, Reason.DEADLOCK, notices.deadlock(agent, agent))
    elif agent == turn.agent or not step.card(turn.agent).may_reach(agent):
        refusal = step.refuse(task, Reason.NOT_ALLOWED, notices.not_allowed(turn.agent, agent))
    else:
        refusal = handover.grant(step, task, enclosed)
    if refusal:
        # It would be refused again on a rerun, and a caller that keeps trying must not fill the log.
        step.changed = refusal.reason not in noticed
    else:
        step.mirror(Kind.TASK, turn.agent, agent, text, unseen)
    if refusal or blocking:
        turn.calls[id] = refusal
    else:
        step.chain.joins.setdefault(turn_id, Join(agent=turn.agent, caller=turn.caller)).tasks[id] = None
    return id


def abandon(step: Step, turn_id: str, call_id: str) -> None:
    """A turn no longer waits for its blocking call."""
    turn = step.chain.open.get(turn_id)
    if turn is None or call_id not in turn.calls or turn.calls[call_id] is not None:
        step.changed = False
        return
    turn.calls[call_id] = Answer(agent="", reason=Reason.ABANDONED)
    cancel_calls(step, [call_id])


def finish(step: Step, turn_id: str, text: str, files: Files = ()) -> None:
    """A turn ended with these words, or with none."""
    turn = _close(step, turn_id, ran=True)
    if turn is None:
        return
    chain, caller = step.chain, turn.caller
    failures.catch(chain, failures.inherited(turn))
    asked = (outcome for outcome in turn.calls.values() if outcome)
    settled = [answer.agent for answer in (*turn.answers, *asked)]
    agents = handover.recipients(step, turn.agent, text, files, caller=caller, settled=settled)
    answer = Answer(agent=turn.agent, text=text, files=files, hops_left=step.hops_after(turn))
    if agents or turn_id in chain.joins:
        settlement.keep_unheard(step, turn)
        join = chain.joins.setdefault(turn_id, Join(agent=turn.agent, caller=caller))
        join.sender, join.work = "waiting", turn.work
        if answer.given:
            handover.hand_over(step, turn_id, join, agents, answer)
        settlement.resolve(step, turn_id)
    elif not settlement.conclude(step, turn, answer):
        settlement.keep_unheard(step, turn)
        if caller and not caller.blocking:
            step.notify(Reason.UNANSWERED, notices.unanswered(turn.agent, caller.agent))
        settlement.settle(step, caller, answer)
    settlement.wind_up(step)


def fail(
    step: Step, turn_id: str, reason: str, why: str, *, ran: bool, holding: str = "", unfinished: str = ""
) -> None:
    """A turn failed, or its message can't be given one after all. ``unfinished`` is its partial text."""
    turn = _close(step, turn_id, ran=ran, reason=reason)
    if turn is None:
        return
    failures.blame(step.chain, turn_id, reason)
    step.hold(turn_id, reason, Held(answers=turn.answers, work=turn.work))
    failed = (*failures.inherited(turn), turn_id)
    # That it is down is said by the notice of who stands in.
    if ran or reason != Reason.AGENT_DOWN:
        notice = notices.unfinished(
            notices.holding(why, "" if turn.answers else holding), turn.agent, unfinished
        )
        step.notify(reason, notice, about=turn_id if unfinished or turn.stand_in else "")
    is_passed_on = failures.pass_on(step, turn_id, turn, reason, failed)
    if not is_passed_on:
        # An agent that asked will get only the code.
        finished = settlement.finished(turn.agent, turn.work, turn.answers)
        settlement.rescue(step, [*(turn.work.interim if turn.caller else ()), *finished])
    if join := step.chain.joins.get(turn_id):
        join.sender, join.caller = "failed", None
        settlement.resolve(step, turn_id)
    if not is_passed_on:
        hops_left = step.hops_after(turn)
        outcome = Answer(agent=turn.agent, hops_left=hops_left, reason=reason, detail=why, failures=failed)
        settlement.settle(step, turn.caller, outcome)
    settlement.wind_up(step)


def pass_by(step: Step, turn_id: str) -> None:
    """A result has come for a session that was reset since it handed over."""
    if turn := _close(step, turn_id, ran=False, reason=Reason.SESSION_RESET):
        settlement.pass_by(step, turn)
        settlement.wind_up(step)


def stop(step: Step, by: Origin | None = None) -> None:
    """Ends the chain now. Its origin is told if somebody else did that."""
    step.changed = not step.chain.ended
    if step.changed:
        works = [join.work for join in step.chain.joins.values() if join.caller]
        works += [turn.work for turn in step.chain.open.values() if turn.caller]
        for id in list(step.chain.open):
            step.drop(id, Reason.CANCELLED)
        step.chain.joins.clear()
        step.chain.unheard.clear()
        step.chain.held.clear()
        step.chain.shelved.clear()
        step.chain.stopped = step.chain.stopped or Reason.CANCELLED
        other = label(by.name or by.peer) if by and by.peer != step.chain.origin.peer else ""
        step.notify(Reason.CANCELLED, notices.cancelled(other))
        for words in () if step.chain.mirror else (words for work in works for words in work.interim):
            add_unfinished(step, words.agent, words.text)


def add_unfinished(step: Step, agent: str, text: str) -> None:
    """Puts a stopped turn's partial text into the notice of the stop."""
    notice = step.entry.messages[-1]
    step.entry.messages[-1] = attrs.evolve(notice, text=notices.unfinished(notice.text, agent, text))


def delay(step: Step, turn_id: str, cause: str, *, is_down: bool = True) -> None:
    """A message's agent is down, so it goes to a fallback or waits; or was only told to try later."""
    turn = step.chain.open.get(turn_id)
    names = failures.fallbacks(step, turn_id, turn) if turn and is_down else []
    if turn and names and not limits.reached(step.chain, step.card(names[0]), turn.hops_left):
        fail(step, turn_id, Reason.AGENT_DOWN, notices.failed(turn.agent, cause), ran=False)
    elif turn is None or Reason.AGENT_DOWN in step.chain.noticed:
        step.changed = False
    else:
        words = notices.agent_down if is_down else notices.told_to_wait
        step.notify(Reason.AGENT_DOWN, words(turn.agent, cause))


def note_queued(step: Step, turn_id: str) -> None:
    """A person's message has to wait behind a long turn."""
    turn = step.chain.open.get(turn_id)
    is_followed = step.chain.watched or step.chain.attended
    step.changed = turn is not None and is_followed and Reason.QUEUED not in step.chain.noticed
    if turn and step.changed:
        step.notify(Reason.QUEUED, step.directory.as_typed(notices.queued(turn.agent), step.chain.origin))


def lend(step: Step, borrower: str) -> None:
    """Charges another chain's turn to this chain's budget, if there is any left."""
    chain = step.chain
    step.changed = borrower not in chain.lent and chain.turns_left > 0
    if step.changed:
        chain.lent.append(borrower)
        chain.granted += 1


def begin_call(step: Step, turn_id: str, attempt: int, what: str) -> tuple[OpenTurn, str]:
    """The calling turn, and an id that is the same when a rerun makes the same call."""
    turn = step.chain.open.get(turn_id)
    if turn is None or attempt < turn.attempt:
        raise Refused("This turn is over, so it can call nobody.", reason=Reason.CANCELLED)
    step.cause = turn_id
    if attempt > turn.attempt:
        turn.attempt, turn.occurrences = attempt, {}
    while True:
        turn.occurrences[what] = turn.occurrences.get(what, 0) + 1
        id = digest(turn_id, what, turn.occurrences[what])
        earlier = turn.calls.get(id)
        # An abandoned call has no outcome to repeat, and its id is used up.
        if earlier is None or earlier.reason != Reason.ABANDONED:
            return turn, id


def _close(step: Step, turn_id: str, *, ran: bool, reason: str = "") -> OpenTurn | None:
    if turn_id not in step.chain.open:
        step.changed = False
        return None
    step.cause = turn_id
    turn = step.chain.open.pop(turn_id) if ran else step.drop(turn_id, reason)
    step.chain.ran += ran
    if reason == Reason.DEADLOCK and not ran:
        limits.refund(step.chain)
    cancel_calls(step, [id for id, outcome in turn.calls.items() if outcome is None])
    return turn


def cancel_calls(step: Step, calls: Sequence[str]) -> None:
    """Closes everything that works for these calls, at any depth."""
    if not calls:
        return
    chain = step.chain

    def serves(work: OpenTurn | Join) -> bool:
        return any(caller.task in calls for caller in chain.stack(work.caller))

    # Both are chosen first, since each removal breaks the stacks that lead through it.
    turns = [id for id, turn in chain.open.items() if serves(turn)]
    chain.joins = {id: join for id, join in chain.joins.items() if not serves(join)}
    for id in turns:
        step.drop(id, Reason.ABANDONED)
