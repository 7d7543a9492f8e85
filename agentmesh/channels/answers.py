"""Decides whether a person's message answers a question, and stores it as that."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from agentmesh.chains.admission import check_size
from agentmesh.channels.desks import Desk, Desks
from agentmesh.chat import Inbound
from agentmesh.control.guidance import Guidance
from agentmesh.envelope import Origin, Question
from agentmesh.errors import Reason, Refused
from agentmesh.routing import notices
from agentmesh.routing.questions import chosen


async def take_as_answer(guidance: Guidance, desks: Desks, message: Inbound, origin: Origin, id: str) -> bool:
    """False if it is an ordinary message. Raises ``Refused`` for an answer that is late, or a stranger's."""
    desk = desks.of(origin)
    if question := desk.answers.get(id):
        # The platform has sent it again, and the first try may have got no further than the desk.
        await guidance.answer(question.chain, question.id, _words(message, question), message.attachments)
        return True
    if message.answers is None and message.replied_peer and (quoted := _quoted_in(message, desk)):
        message = attrs.evolve(message, answers=quoted.id)
    is_press = message.option is not None or message.answer_only
    if not desk.questions and not is_press and not _is_about_answered(message, desk.answers.values()):
        return False
    chains = {question.chain for question in desk.questions}
    still_open = {other.id for chain in chains for other in await guidance.open_questions(chain)}
    closed = [question for question in desk.questions if question.id not in still_open]
    if closed and id in (await desks.stored(origin)).answers:
        return True  # Another of our bots saw the same message, and has just closed one with it.
    wanted = (q for q in desk.questions if q.id in still_open and message.answers in (None, q.id))
    if question := next(wanted, None):
        words = _words(message, question)
        check_size(words, message.attachments)
        desk = await desks.settle(origin, {other.id for other in (*closed, question)}, {id: question})
        question = desk.answers[id]
        if await guidance.answer(question.chain, question.id, words, message.attachments):
            return True
        # Another of our bots may have seen the same message, and been quicker.
        if origin.group is not None and (message.shared_id or message.fingerprint):
            return True
        raise _closed()
    late = next((q for q in closed if message.answers == q.id or chosen(message.text, q.options)), None)
    if closed:
        await desks.settle(origin, {question.id for question in closed}, {id: late} if late else {})
    if late or is_press or _is_about_answered(message, desk.answers.values()):
        raise _closed()
    return False


def _quoted_in(reply: Inbound, desk: Desk) -> Question | None:
    """Known by its words, which all our bots see, while only one of them may know its message's id."""
    quoted = " ".join(reply.quoted.split())

    def opening(question: Question) -> str:
        return " ".join(notices.asks(attrs.evolve(question, options=())).split())

    known = (*desk.questions, *desk.answers.values())
    fitting = (question for question in known if quoted.startswith(opening(question)))
    return max(fitting, key=lambda question: len(question.text), default=None)


def _is_about_answered(message: Inbound, answered: Iterable[Question]) -> bool:
    return any(message.answers == question.id for question in answered)


def _words(message: Inbound, question: Question) -> str:
    if message.option is None:
        return message.text
    if not 0 <= message.option < len(question.options):
        raise Refused("That question has no such option.", reason=Reason.NO_ANSWER)
    return question.options[message.option]


def _closed() -> Refused:
    return Refused("That question is closed, or is not yours to answer.", reason=Reason.NO_ANSWER)
