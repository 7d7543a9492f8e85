"""Brings a chain's progress, approvals and questions to a client's callbacks."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import anyio
import attrs

from agentmesh.chains import audience
from agentmesh.chains.outages import outlasting
from agentmesh.chains.results import OnMessage, following
from agentmesh.envelope import Question
from agentmesh.errors import describe
from agentmesh.hosting.services import Services
from agentmesh.redaction import get_logger
from agentmesh.routing import questions
from agentmesh.tasks import background

log = get_logger("agentmesh")

#: Gives the answer, or None for none. It is cancelled if the question closes first.
OnQuestion = Callable[[Question], Awaitable[str | None]]


@attrs.frozen(kw_only=True)
class Listeners:
    """What a front door does with a chain's messages, progress, approvals and questions."""

    on_message: OnMessage | None = None
    on_progress: audience.OnProgress | None = None
    on_approval: audience.OnApproval | None = None
    on_question: OnQuestion | None = None
    #: Whether agents may ask even with no ``on_question``, since the door takes answers in another way.
    shows_questions: bool = False

    @property
    def can_be_asked(self) -> bool:
        return self.shows_questions or self.on_question is not None


@asynccontextmanager
async def attending(
    services: Services,
    chain: str,
    on_progress: audience.OnProgress | None,
    on_approval: audience.OnApproval | None,
    on_question: OnQuestion | None,
) -> AsyncIterator[None]:
    async with (
        audience.listening(services.bus, audience.of(None, chain), on_progress, on_approval),
        _answering(services, chain, on_question) if on_question else nullcontext(),
    ):
        yield


@asynccontextmanager
async def _answering(services: Services, chain: str, on_question: OnQuestion) -> AsyncIterator[None]:
    asking: dict[str, anyio.CancelScope] = {}

    async def ask(question: Question, scope: anyio.CancelScope) -> None:
        with scope:
            answer = partial(services.guidance.answer, chain, question.id)
            try:
                await outlasting(partial(answer, await on_question(question)))
            except Exception as error:
                log.warning("A question gets no answer, since on_question failed: %s", describe(error))
                await outlasting(partial(answer, None))

    async def watch() -> None:
        async with following(services.bus, chain) as follower:
            while True:
                await follower.more()
                still_open = {
                    question.id: question for question in questions.open_in(follower.entries[-1].chain)
                }
                for id in asking.keys() - still_open.keys():
                    asking.pop(id).cancel()
                for id, question in still_open.items():
                    if id not in asking:
                        asking[id] = anyio.CancelScope()
                        tasks.start_soon(ask, question, asking[id])

    async with background() as tasks:
        tasks.start_soon(watch)
        yield
