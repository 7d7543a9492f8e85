"""A turn's question to the person who began its chain, and the wait for the answer."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio

from agentmesh.bus.roll_call import refuse_older_nodes
from agentmesh.calls import outcomes
from agentmesh.calls.sources import Source, counting_refusals
from agentmesh.chains.admission import clean
from agentmesh.chains.engine import Engine
from agentmesh.chains.outages import outlasting
from agentmesh.chains.results import following
from agentmesh.envelope import Answer, Envelope
from agentmesh.errors import BusError, Reason, Refused, UsageError
from agentmesh.redaction import redact
from agentmesh.routing import questions, router
from agentmesh.routing.chain import OpenTurn
from agentmesh.routing.step import Step
from agentmesh.tasks import Apart

_LONGEST_QUESTION = 20_000
_LONGEST_OPTION = 200
_MOST_OPTIONS = 20


async def ask_user(engine: Engine, source: Source, question: object, options: object) -> Answer | None:
    """None if there is nobody to ask, or no answer. A call that may be another turn's has nobody."""
    async with counting_refusals(source):
        text, choices = _checked(question, options)
        if source.turn is None or not source.exact:
            return None
        await refuse_older_nodes(engine.bus, "questions")
        return await Apart.run(partial(_ask, engine, source, source.turn, text, choices))


async def wait_for_answers(engine: Engine, source: Source, turn: OpenTurn) -> None:
    """For a rerun: the questions that held up the attempt before are still before the person."""
    assert source.turn is not None
    for id in turn.open_questions:
        await _wait(engine, source, source.turn, id, turn.questions[id].deadline)
    async with source.waiting():
        await outlasting(partial(_wait_for_delegates_answers, engine, source.turn))


async def _wait_for_delegates_answers(engine: Engine, turn: Envelope) -> None:
    async with following(engine.bus, turn.chain) as follower:
        await follower.skip_to_head()
        while questions.hold_up(follower.entries[-1].chain, turn.id):
            await follower.more()


async def _ask(
    engine: Engine, source: Source, turn: Envelope, text: str, options: tuple[str, ...]
) -> Answer | None:
    id = None

    def apply(step: Step) -> None:
        nonlocal id
        id = questions.ask(step, turn.id, source.attempt, text, options)

    step = await engine.advance_once(turn.chain, apply, known=turn)
    if step is None or id is None:
        return None
    asker = step.chain.open[turn.id]
    try:
        answer = asker.calls[id] or await _wait(engine, source, turn, id, asker.questions[id].deadline)
    except anyio.get_cancelled_exc_class():
        # Elsewhere this may be a shutdown, which the question outlives. The turn's own process decides then.
        if source.is_cut_off and not source.is_cut_off():
            with suppress(BusError):
                await engine.advance_surely(turn.chain, partial(router.abandon, turn_id=turn.id, call_id=id))
        raise
    return None if answer.reason else await outcomes.whole(engine.bus, turn.chain, answer)


async def _wait(engine: Engine, source: Source, turn: Envelope, id: str, deadline: float) -> Answer:
    outcome = partial(outlasting, partial(outcomes.wait_for, engine.bus, turn, id))
    async with source.waiting():
        with anyio.move_on_after(deadline - time.time()):
            return await outcome()
        # An answer may still win this race, so the log has the last word.
        await outlasting(partial(engine.advance_surely, turn.chain, partial(questions.give_up, id=id)))
        return await outcome()


def _checked(question: object, options: object) -> tuple[str, tuple[str, ...]]:
    if not isinstance(question, str) or not question.strip():
        raise UsageError("A question must be some text.")
    options = () if options is None else options
    if isinstance(options, str) or not isinstance(options, Sequence):
        raise UsageError("A question's options must be a list of texts.")
    if not all(isinstance(option, str) and option.strip() for option in options):
        raise UsageError("Each of a question's options must be some text.")
    if (
        len(question) > _LONGEST_QUESTION
        or len(options) > _MOST_OPTIONS
        or any(len(option) > _LONGEST_OPTION for option in options)
    ):
        raise Refused(
            f"A question may have {_LONGEST_QUESTION} characters, and {_MOST_OPTIONS} options of "
            f"{_LONGEST_OPTION} each.",
            reason=Reason.TOO_LARGE,
        )
    # An option is one line, so that it can't pass for the next.
    return redact(clean(question)), tuple(redact(" ".join(clean(option).split())) for option in options)
