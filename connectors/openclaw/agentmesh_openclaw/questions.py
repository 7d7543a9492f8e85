"""The questions of OpenClaw's own ``ask_user`` tool, put to the person who began the chain."""

from __future__ import annotations

import logging
import re

from agentmesh import values
from agentmesh.connector import Refused, Turn, UsageError
from agentmesh_openclaw.frames import Frame, count_at, list_at, text_at, value_at
from agentmesh_openclaw.gateway import Gateway

_NO_ANSWER = "(no answer)"

log = logging.getLogger(__name__)


async def relay(request: Frame, turn: Turn, gateway: Gateway) -> None:
    """Settles one request of up to three questions, unless OpenClaw does so first."""
    request_id = text_at(request, "id")
    with gateway.until_resolved(request_id):
        answers = await _answers(request, turn)
        answered = {"id": request_id, "answers": {"answers": answers}}
        if not (answers and await gateway.insist("question.resolve", answered)):
            await gateway.insist("question.resolve", {"id": request_id, "cancel": True})


async def _answers(request: Frame, turn: Turn) -> dict[str, list[str]]:
    """Empty if not even the first is answered."""
    questions = list_at(request, "questions")
    # The model sets this limit, and no client can lengthen it.
    seconds = (count_at(request, "expiresAtMs") - count_at(request, "createdAtMs")) / 1000
    limit = [f"OpenClaw waits {values.span_text(seconds)} for the answer."] if seconds > 0 else []
    # What is typed into a chat is stored, and shown to other agents.
    if any(value_at(question, "isSecret") or value_at(question, "secretStore") for question in questions):
        return {}
    answers: dict[str, list[str]] = {}
    for question in questions:
        if not (answer := await _ask(question, [] if answers else limit, turn)):
            break
        answers[text_at(question, "questionId")] = answer
    # OpenClaw takes all of the answers, or none.
    return answers and {text_at(question, "questionId"): [_NO_ANSWER] for question in questions} | answers


async def _ask(question: Frame, notes: list[str], turn: Turn) -> list[str]:
    options = list_at(question, "options")
    labels = [text_at(option, "label") for option in options]
    lines = [text_at(question, "question")]
    lines += [f"{text_at(o, 'label')}: {about}" for o in options if (about := text_at(o, "description"))]
    if takes_several := value_at(question, "multiSelect"):
        lines.append("You may name several, with commas between them.")
    try:
        answer = await turn.ask_user("\n".join(lines + notes), labels or None)
    except (Refused, UsageError) as error:
        log.warning("A question of OpenClaw's was not passed on: %s", error)
        return []
    if not answer:
        return []
    # The model never saw the numbers that the person did.
    choices = {str(number): label for number, label in enumerate(labels, 1)} | {name: name for name in labels}
    parts = re.split(r"\s*[,\N{FULLWIDTH COMMA}]\s*", answer.strip())
    if takes_several and answer not in labels and all(part in choices for part in parts):
        return list(dict.fromkeys(choices[part] for part in parts))
    return [answer]
