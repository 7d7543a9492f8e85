"""A turn asks the person who began its chain. It is a blocking call that no agent serves."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import attrs

from agentmesh.envelope import Answer, Kind, Question, digest
from agentmesh.errors import Reason, Refused
from agentmesh.routing import notices, router
from agentmesh.routing.chain import Asked, Chain
from agentmesh.routing.files import Files
from agentmesh.routing.limits import MOST_QUESTIONS
from agentmesh.routing.step import Step


def ask(step: Step, turn_id: str, attempt: int, text: str, options: tuple[str, ...]) -> str | None:
    """Returns the question's id, which keys its outcome in ``calls``. None if nobody could answer."""
    if not step.chain.attended:
        step.changed = False
        return None
    turn, id = router.begin_call(step, turn_id, attempt, digest("question", text, *options))
    if id not in turn.calls:
        if len(turn.questions) >= MOST_QUESTIONS:
            raise Refused(f"A turn may ask {MOST_QUESTIONS} questions.", reason=Reason.NOT_ALLOWED)
        deadline = step.now + step.card(turn.agent).question_timeout
        turn.calls[id], turn.questions[id] = None, Asked(text=text, options=options, deadline=deadline)
        question = Question(id=id, chain=step.chain.id, agent=turn.agent, text=text, options=options)
        step.tell(Reason.QUESTION, notices.asks(question), question)
    return id


def open_in(chain: Chain) -> list[Question]:
    """The oldest first."""
    found = [(turn.questions[id], id, turn) for turn in chain.open.values() for id in turn.open_questions]
    return [
        Question(id=id, chain=chain.id, agent=turn.agent, text=asked.text, options=asked.options)
        for asked, id, turn in sorted(found, key=lambda question: question[0].deadline)
    ]


def hold_up(chain: Chain, turn_id: str) -> bool:
    """Whether a question is open in this turn, or in one that it is blocked on at any depth."""
    return any(
        id == turn_id
        or any(caller.blocking and caller.turn == turn_id for caller in chain.stack(turn.caller))
        for id, turn in chain.open.items()
        if turn.open_questions
    )


def answer(step: Step, id: str, text: str | None, files: Files = ()) -> None:
    """None declines to answer. A question that is closed stays as it is."""
    turn_id = _asker(step, id)
    if turn_id is None:
        return
    turn = step.chain.open[turn_id]
    if text is None:
        turn.calls[id] = Answer(agent="", reason=Reason.NO_ANSWER)
        return
    text = chosen(text, turn.questions[id].options) or text
    said = attrs.evolve(
        step.message(Kind.REQUEST, step.chain.origin.peer, turn.agent, text, files), parent=turn_id
    )
    step.entry.messages.append(said)
    step.chain.files |= {file.name: file for file in files}
    turn.work = attrs.evolve(turn.work, given=(*turn.work.given, *files))
    turn.calls[id] = Answer(agent="", held_by=said.id)


def give_up(step: Step, id: str) -> None:
    """Its time has run out."""
    if turn_id := _asker(step, id):
        turn = step.chain.open[turn_id]
        turn.calls[id] = Answer(agent="", reason=Reason.NO_ANSWER)
        step.tell(Reason.NO_ANSWER, notices.no_answer(turn.agent, step.card(turn.agent).question_timeout))


def chosen(text: str, options: Sequence[str]) -> str | None:
    """The option that this text names: by its words, or else by its number."""
    by_number = {str(number): option for number, option in enumerate(options, 1)}
    by_words = {_plain(option): option for option in options}
    return text if text in options else (by_number | by_words).get(_plain(text))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().rstrip(".。)").casefold()


def _asker(step: Step, id: str) -> str | None:
    """The turn that waits for this question's answer. With none, the step changes nothing."""
    step.cause = next(
        (turn_id for turn_id, turn in step.chain.open.items() if id in turn.open_questions), None
    )
    step.changed = step.cause is not None
    return step.cause
