"""The words in which the mesh tells people and agents what happened."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.envelope import Answer, Question
from agentmesh.errors import Reason
from agentmesh.values import duration_text

_LONGEST_CAUSE = 600


def limit_reached(reason: str, setting: int | str, sender: str, recipient: str) -> str:
    return f"Stopped at the limit {reason} = {setting}: {sender}'s message did not reach {recipient}."


def too_many_unprompted(agent: str, setting: int) -> str:
    return f"Stopped at the limit max_unprompted = {setting}: {agent} has begun that many chains in an hour."


def deadlock(sender: str, recipient: str) -> str:
    return f"Stopped a deadlock: {sender} would wait for {recipient}, which is itself waiting for that call."


def not_allowed(sender: str, recipient: str) -> str:
    return f"{sender} may not call {recipient}. To allow it, add {recipient!r} to {sender}'s may_call."


def failed(agent: str, cause: str) -> str:
    cause = cause.strip()
    if len(cause) > _LONGEST_CAUSE:
        # A program's output ends with what went wrong; an exception's text begins with it.
        cause = f"{cause[: _LONGEST_CAUSE // 3]} … {cause[-2 * _LONGEST_CAUSE // 3 :]}"
    return f"{agent} failed: {cause}"


def unanswered(agent: str, caller: str) -> str:
    return f"{agent} gave no answer to {caller}'s task."


def agent_down(agent: str, cause: str) -> str:
    return f"{agent} is down ({cause[:_LONGEST_CAUSE].rstrip('. ')}). The message waits for it."


def told_to_wait(agent: str, cause: str) -> str:
    return f"{agent} was told to try later ({cause[:_LONGEST_CAUSE].rstrip('. ')}). The message waits."


def cut_off(agent: str, attempts: int) -> str:
    return (
        f"{agent}'s turn was cut off {attempts} times, so its message was set aside. See `agentmesh failed`."
    )


def expired(agent: str, retention: str) -> str:
    return f"A message waited for {agent} for longer than retention = {retention}, and was set aside."


def removed(name: str) -> str:
    return f"{name} was removed from the mesh, so a message for it was set aside. See `agentmesh failed`."


def stands_in(agent: str, meant_for: str, reason: str) -> str:
    cause = "is down" if reason == Reason.AGENT_DOWN else f"failed ({reason})"
    return f"{agent} stands in for {meant_for}, which {cause}."


def left_out(agent: str, names: str, cause: str) -> str:
    return f"{agent} did not get {names}: {cause}."


def unfinished(notice: str, agent: str, text: str) -> str:
    return f"{notice}\n\nUnfinished, from {agent}:\n{text}" if text else notice


def cancelled(by: str = "") -> str:
    return f"Stopped by {by} (cancelled)." if by else "Stopped on request (cancelled)."


def used_up(reason: str, setting: str, agent: str) -> str:
    return f"Stopped at the limit {reason} = {setting}, in a turn of {agent}."


def not_corrected(reason: str, setting: int | str, agent: str) -> str:
    return f"Stopped at the limit {reason} = {setting}: {agent} could not start again with the correction."


def with_latest_work(notice: str, agent: str, text: str) -> str:
    return f"{notice}\n\nThe latest work, from {agent}:\n{text}"


def way_on(chain: str | None) -> str:
    command = f" (or `agentmesh continue {chain}`)" if chain else ""
    return f"/continue{command} goes on from here."


def with_hint(notice: str, hint: str) -> str:
    """It ends the first line, which stays in sight however long the work after it is."""
    first, newline, rest = notice.partition("\n")
    return f"{first} {hint}{newline}{rest}"


def asks(question: Question) -> str:
    options = "".join(f"\n{number}. {option}" for number, option in enumerate(question.options, 1))
    return f"{question.agent} asks: {question.text}{options}"


def no_answer(agent: str, timeout: float) -> str:
    return f"No answer within question_timeout = {duration_text(timeout)}, so {agent} goes on without one."


def queued(agent: str) -> str:
    return f"{agent} is still busy, so this message waits. /steer TEXT corrects running work; /stop ends it."


def holding(notice: str, text: str) -> str:
    return f"{notice}\n\nNot passed on:\n{text}" if text else notice


def joined(answers: Sequence[Answer]) -> str:
    """The text of a result. It gives a failure's code only: an agent's error text is for the origin."""
    if len(answers) == 1 and answers[0].given:
        return answers[0].text
    return "\n\n".join(f"[{answer.agent}] {_outcome(answer)}" for answer in answers)


def _outcome(answer: Answer) -> str:
    if answer.given:
        return answer.text
    return "gave no answer" if answer.reason in (None, Reason.UNANSWERED) else f"failed ({answer.reason})"
