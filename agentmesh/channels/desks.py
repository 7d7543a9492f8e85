"""What a person's next message in a chat may refer to: a question, a stopped chain, or an agent's answer."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import attrs

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import token
from agentmesh.envelope import Envelope, Kind, Origin, Question, digest
from agentmesh.errors import ALLOWANCES

_QUESTIONS_KEPT = 50
_ANSWERS_KEPT = 16
_SWEEP_ABOVE = 1024
_OPENING_KEPT = 200


@attrs.frozen(kw_only=True)
class Desk:
    """What lies before one person in one conversation."""

    #: Those that they have been shown and have not answered, the oldest first. Some may be closed by now.
    questions: tuple[Question, ...] = ()
    #: By a message's id, the question that it was taken for. A platform may send a message again.
    answers: dict[str, Question] = attrs.Factory(dict)
    #: Their last chain, if a limit stopped it.
    stopped: str | None = None
    #: The agent that has just answered them, and until when they need not mention it.
    followed: str | None = None
    followed_until: float = 0.0
    updated: float = 0.0

    @property
    def followed_agent(self) -> str | None:
        return self.followed if time.time() < self.followed_until else None


@attrs.frozen
class _News:
    """Tells the other bots of a platform that a desk has changed."""

    key: str
    desk: Desk


_EMPTY = Desk()


class Desks:
    """The desks of one platform. They are stored, and also kept here, so that a message needs no read."""

    def __init__(self, bus: Bus, platform: str, retention: float) -> None:
        self._bus = bus
        self.retention = retention
        self._table = bus.expiring(f"desk.{token(platform)}", Desk)
        self._signal = f"desk.{token(platform)}"
        self._known: dict[str, Desk] = {}
        self._sweep_above = _SWEEP_ABOVE

    @asynccontextmanager
    async def kept_current(self) -> AsyncIterator[None]:
        async with self._bus.signals.listen(
            self._signal, _News, lambda news: self._note(news.key, news.desk)
        ):
            async for key, desk in self._table.items():
                self._note(key, desk)
            yield

    def of(self, origin: Origin) -> Desk:
        return self._known.get(_key(origin), _EMPTY) if self._known and origin.person else _EMPTY

    async def stored(self, origin: Origin) -> Desk:
        """With what another bot has just changed, of which the news may still be on its way."""
        return await self._table.get(_key(origin)) or _EMPTY

    async def before_showing(self, message: Envelope, follow_up: float) -> None:
        """Before, since the person may answer the moment that they see it."""
        origin, question = message.origin, message.question
        if not origin.person:
            return
        if question:
            await self.change(origin, lambda desk: _with_question(desk, question))
        elif message.kind is Kind.NOTICE and message.reason in ALLOWANCES and message.chain:
            await self.change(origin, lambda desk: attrs.evolve(desk, stopped=message.chain))
        elif message.kind is Kind.REPLY and origin.group is not None and follow_up:
            until = time.time() + follow_up
            await self.change(
                origin, lambda desk: attrs.evolve(desk, followed=message.sender, followed_until=until)
            )

    async def clear(self, origin: Origin, seen: Desk) -> None:
        """The person has begun something new. What has come since ``seen`` belongs to that, and stays."""

        def cleared(desk: Desk) -> Desk:
            desk = attrs.evolve(desk, stopped=None) if desk.stopped == seen.stopped else desk
            return attrs.evolve(desk, followed=None) if desk.followed_until == seen.followed_until else desk

        if seen.stopped or seen.followed_agent:
            await self.change(origin, cleared)

    async def settle(self, origin: Origin, closed: set[str], answers: dict[str, Question]) -> Desk:
        """Takes questions away, and notes which message answers which."""

        def settled(desk: Desk) -> Desk:
            still = tuple(question for question in desk.questions if question.id not in closed)
            used = dict(list((desk.answers | answers | desk.answers).items())[-_ANSWERS_KEPT:])
            return attrs.evolve(desk, questions=still, answers=used)

        return await self.change(origin, settled)

    async def change(self, origin: Origin, update: Callable[[Desk], Desk]) -> Desk:
        async def changed(desk: Desk | None) -> Desk:
            desk = desk or _EMPTY
            # Rising even if the nodes' clocks differ, since it orders the news.
            return attrs.evolve(update(desk), updated=max(time.time(), desk.updated + 0.001))

        key = _key(origin)
        desk = await self._table.change(key, changed) or _EMPTY
        self._note(key, desk)
        await self._bus.signals.send(self._signal, _News(key, desk))
        return desk

    def _note(self, key: str, desk: Desk) -> None:
        if desk.updated >= self._known.get(key, _EMPTY).updated:
            self._known[key] = desk
        if len(self._known) > self._sweep_above:
            oldest = time.time() - self.retention
            self._known = {key: desk for key, desk in self._known.items() if desk.updated > oldest}
            self._sweep_above = max(_SWEEP_ABOVE, 2 * len(self._known))


def _key(origin: Origin) -> str:
    return digest(origin.conversation, origin.peer)


def _with_question(desk: Desk, question: Question) -> Desk:
    if any(question.id == other.id for other in (*desk.questions, *desk.answers.values())):
        return desk
    # The chain has all the words. These are enough to tell which question a reply quotes.
    question = attrs.evolve(question, text=question.text[:_OPENING_KEPT])
    return attrs.evolve(desk, questions=(*desk.questions, question)[-_QUESTIONS_KEPT:])
