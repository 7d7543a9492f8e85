"""What a person is shown when a limit stops a chain, and how a new chain goes on from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from agentmesh.envelope import MAX_FILES, Caller, Envelope, Kind
from agentmesh.errors import ALLOWANCES
from agentmesh.routing import notices, settlement
from agentmesh.routing.chain import Chain, Join, Work
from agentmesh.routing.files import merged
from agentmesh.routing.step import Step
from agentmesh.routing.text.courtesies import is_courtesy


def limit_notices(step: Step) -> list[int]:
    """Where among the step's messages the origin is told of a limit that a person can go on from."""
    messages = step.entry.messages
    return [at for at, m in enumerate(messages) if m.kind is Kind.NOTICE and m.reason in ALLOWANCES]


def complete_notice(step: Step, at: int, earlier: Sequence[Envelope]) -> None:
    """Adds the latest real work, and the way on. ``earlier`` is what the chain said before this step."""
    chain, messages = step.chain, step.entry.messages
    notice = messages[at]
    text, files = notice.text, notice.files
    refused = messages[at - 1] if at and messages[at - 1].reason == notice.reason else None
    if works := _latest_work([*earlier, *messages]):
        if refused and is_courtesy(refused.text):
            text = text.partition("\n")[0]
        for work in works:
            if not (work.text and work.text in text):
                text = notices.with_latest_work(text, work.sender, work.text)
        files = merged(*(work.files for work in works))[-MAX_FILES:]
    if chain.can_go_on:
        way_on = notices.way_on(None if chain.origin.via else chain.id)
        text = notices.with_hint(text, step.directory.as_typed(way_on, chain.origin))
    messages[at] = attrs.evolve(notice, text=text, files=files)


def _latest_work(messages: Sequence[Envelope]) -> list[Envelope]:
    """The weightiest of the agents' last words, with those that asked for them or that answer them.

    The work may be a task, as a draft for review, or the answer to one, and its length doesn't tell which.
    """
    last = _last_words(messages)
    work = max(last.values(), key=lambda m: len(m.text) + sum(file.size for file in m.files), default=None)
    if work is None:
        return []
    asker = next((m.sender for m in messages if m.id == work.parent and m.kind is Kind.TASK), None)
    answers = (words for words in last.values() if words.parent == work.id and work.kind is Kind.TASK)
    return [*([last[asker]] if asker in last else ()), work, *answers]


def _last_words(messages: Sequence[Envelope]) -> dict[str, Envelope]:
    """Each agent's last real words and files, unless the origin gets them as a reply."""
    given = {file.sha256 for message in messages if message.parent is None for file in message.files}
    last: dict[str, Envelope] = {}
    for message in messages:
        if message.parent and message.kind not in (Kind.NOTICE, Kind.REQUEST):
            files = tuple(file for file in message.files if file.sha256 not in given)
            given |= {file.sha256 for file in files}
            if files or (message.text and not is_courtesy(message.text)):
                before = last.get(message.sender)
                last[message.sender] = attrs.evolve(message, files=files or (before.files if before else ()))
    return {
        agent: words
        for agent, words in last.items()
        if words.kind is not Kind.REPLY and not (words.reason and words.kind is Kind.RESULT)
    }


def resume(step: Step, old: Chain, said: Sequence[Envelope]) -> None:
    """Begins a chain with the work that limits stopped in ``old``, whose messages are ``said``."""
    chain, by_id = step.chain, {message.id: message for message in said}
    if request := first_request(said):
        step.entry.messages.append(attrs.evolve(request, id=chain.next_id(), chain=chain.id, session=""))
    for id, shelved in old.shelved.items():
        join = shelved.join
        chain.joins[id] = Join(
            agent=join.agent, caller=_waiting(join.caller), tasks=dict(join.tasks), work=_afresh(join.work)
        )
    held = _innermost({id: by_id[id] for id in old.held if id in by_id}, old)
    for callers in [*(shelved.callers for shelved in old.shelved.values()), *(m.callers for m in held)]:
        _reopen(chain, callers, by_id)
    for join in chain.joins.values():
        join.sender = "waiting"
        for id, answer in join.tasks.items():
            join.tasks[id] = answer and attrs.evolve(answer, hops_left=chain.max_hops, failures=())
    ready = [id for id, join in chain.joins.items() if None not in join.tasks.values()]
    for message in held:
        step.cause, kept = message.parent, old.held[message.id]
        caller = _waiting(message.callers[-1] if message.callers else None)
        again = step.message(
            message.kind,
            message.sender,
            message.recipient,
            message.text,
            message.files,
            hops_left=chain.max_hops,
            caller=caller,
        )
        if refusal := step.grant(again, kept.answers, _afresh(kept.work)):
            settlement.settle(step, caller, refusal)
    for id in ready:
        step.cause = id
        settlement.resolve(step, id)


def first_request(said: Sequence[Envelope]) -> Envelope | None:
    """The message that began a chain, or the one that it goes on from."""
    return next((message for message in said if message.session or message.kind is Kind.REQUEST), None)


def _innermost(held: Mapping[str, Envelope], old: Chain) -> list[Envelope]:
    """A turn that waits for other stopped work gets that work's result, and needn't run again as well."""
    waiting = {caller.turn for message in held.values() for caller in message.callers}
    waiting |= {caller.turn for shelved in old.shelved.values() for caller in shelved.callers}
    return [message for id, message in held.items() if id not in waiting and id not in old.shelved]


def _reopen(chain: Chain, callers: Sequence[Caller], said: Mapping[str, Envelope]) -> None:
    """Makes each of these callers wait for its task again."""
    above = None
    for caller in callers:
        if caller.turn is not None:
            work = Work(given=said[caller.turn].files if caller.turn in said else ())
            join = chain.joins.setdefault(caller.turn, Join(agent=caller.agent, caller=above, work=work))
            join.tasks[caller.task] = None
        above = _waiting(caller)


def _waiting(caller: Caller | None) -> Caller | None:
    """A turn that was blocked is over by now, so its agent gets the answer as a result."""
    return caller and attrs.evolve(caller, blocking=False, session=None)


def _afresh(work: Work) -> Work:
    return attrs.evolve(work, life=None)
