"""A chain as a partner sees it: the reply and the questions, and nothing of how the work was done."""

from __future__ import annotations

import secrets

import attrs
from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus

from agentmesh.builtin.a2a import notes, parts
from agentmesh.envelope import Kind, Question
from agentmesh.errors import LIMITS, Reason, Refused
from agentmesh.result import Result
from agentmesh.routing import questions
from agentmesh.routing.chain import Chain

REPLY = "reply"

# The words of any other refusal or failure may hold a path, a program's output or another agent's name.
_FIT_TO_TELL = (Reason.TOO_LARGE, Reason.RATE_LIMITED, Reason.BACKLOG_FULL, Reason.MAX_UNPROMPTED)


@attrs.frozen(kw_only=True)
class Answered:
    """A partner's message that was taken as an answer."""

    question: str
    message_id: str


@attrs.frozen(kw_only=True)
class Record:
    """What a task has that its chain has not."""

    context: str
    #: By the digest of the message, so that a repeat does not answer the next question too.
    answers: dict[str, Answered] = attrs.Factory(dict)


def state(chain: Chain) -> TaskState:
    if not chain.ended:
        return (
            TaskState.TASK_STATE_INPUT_REQUIRED if questions.open_in(chain) else TaskState.TASK_STATE_WORKING
        )
    if chain.reason is None:
        return TaskState.TASK_STATE_COMPLETED
    return TaskState.TASK_STATE_CANCELED if chain.reason == Reason.CANCELLED else TaskState.TASK_STATE_FAILED


def changed_at(chain: Chain) -> int:
    """In nanoseconds, cut to the milliseconds that clients keep."""
    return int((chain.updated or chain.began) * 1000) * 10**6


def task(record: Record, chain: Chain, result: Result) -> Task:
    shown = Task(id=chain.id, context_id=record.context, status=TaskStatus(state=state(chain)))
    shown.status.timestamp.FromNanoseconds(changed_at(chain))
    shown.history.extend(_history(shown, record, chain, result))
    if waiting := questions.open_in(chain):
        shown.status.message.CopyFrom(_question(shown, waiting[0]))
    elif chain.ended and chain.reason:
        _explain(shown, chain.reason, _ending(chain.reason))
    if result.text:
        shown.artifacts.append(reply(result.text))
    for number, file in enumerate(result.attachments, 1):
        part = parts.of_file(file)
        shown.artifacts.append(Artifact(artifact_id=f"file-{number}", name=part.filename, parts=[part]))
    return shown


def reply(text: str) -> Artifact:
    return Artifact(artifact_id=REPLY, parts=[Part(text=text)])


def rejected(context: str, refusal: Refused) -> Task:
    """It has no chain, and so can't be looked up."""
    status = TaskStatus(state=TaskState.TASK_STATE_REJECTED)
    status.timestamp.GetCurrentTime()
    shown = Task(id=secrets.token_hex(16), context_id=context, status=status)
    words = str(refusal) if refusal.reason in _FIT_TO_TELL else f"It can't be taken now ({refusal.reason})."
    _explain(shown, refusal.reason, words)
    return shown


def _ending(reason: str) -> str:
    if reason == Reason.CANCELLED:
        return "Stopped on request."
    return f"Stopped at the limit {reason}." if reason in LIMITS else f"The agent failed ({reason})."


def _explain(shown: Task, reason: str, words: str) -> None:
    # A stream's status update carries the message, but not the task's own metadata.
    shown.status.message.CopyFrom(_message(shown, f"{shown.id}-end", Role.ROLE_AGENT, words))
    shown.status.message.metadata.update(notes.metadata(reason=str(reason)))
    shown.metadata.update(notes.metadata(reason=str(reason)))


def _history(shown: Task, record: Record, chain: Chain, result: Result) -> list[Message]:
    own_ids = {answered.question: answered.message_id for answered in record.answers.values()}
    history: list[Message] = []
    last_question: dict[str | None, str] = {}
    for said in result.transcript:
        if said.question:
            last_question[said.parent] = said.question.id
            history.append(_question(shown, said.question))
        elif said.kind is Kind.REQUEST and not history:
            history.append(_message(shown, chain.origin.message_id or said.id, Role.ROLE_USER, said.text))
        elif said.kind is Kind.REQUEST and (question := last_question.pop(said.parent, None)):
            history.append(_message(shown, own_ids.get(question, said.id), Role.ROLE_USER, said.text))
    return history


def _question(shown: Task, question: Question) -> Message:
    options = "".join(f"\n{number}. {option}" for number, option in enumerate(question.options, 1))
    message = _message(shown, question.id, Role.ROLE_AGENT, question.text + options)
    if question.options:
        message.metadata.update(notes.metadata(question=question.text, options=list(question.options)))
    return message


def _message(shown: Task, id: str, role: Role, text: str) -> Message:
    return Message(
        message_id=id, role=role, task_id=shown.id, context_id=shown.context_id, parts=[Part(text=text)]
    )
