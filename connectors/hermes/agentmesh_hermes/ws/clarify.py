"""Hermes's own tool for asking a person, put to the person who began the chain."""

from __future__ import annotations

import anyio
from anyio.abc import TaskGroup

from agentmesh.connector import Refused, Turn, UsageError
from agentmesh_hermes.ws.link import Dropped, Event, Json, Link

# Hermes waits 300 s, and has no setting for that.
_PATIENCE = 280.0
_NO_ANSWER = "Nobody answered. Don't ask again: go on by your own judgement, and say what you assumed."


class Postponed(Exception):
    """Hermes can't wait for the person any longer. Its run ends, and the answer starts another."""


class Clarify:
    """A turn's open question, which outlasts Hermes's run and its socket."""

    def __init__(self, turn: Turn, tasks: TaskGroup) -> None:
        self._turn, self._tasks = turn, tasks
        self._answered = anyio.Event()
        self._answers: list[tuple[Json, str]] = []
        #: Whether Hermes has yet to be given the answer.
        self.is_open = False

    def ask(self, event: Event) -> None:
        self.is_open, self._answered, self._answers = True, anyio.Event(), []
        # Versions after 0.19 may ask several at once.
        self._tasks.start_soon(self._ask_all, event.payload.get("questions") or [event.payload])

    async def answer_in_time(self, link: Link, event: Event) -> None:
        """Raises ``Postponed`` if that can't be done."""
        try:
            with anyio.fail_after(_PATIENCE):
                await self._answered.wait()
            first = self._answers[0][1]
            if event.request is None:
                await link.post("clarify.respond", request_id=event.payload.get("request_id"), answer=first)
            elif event.payload.get("questions"):
                await link.respond(event, {"answers": {q.get("qid"): text for q, text in self._answers}})
            else:
                await link.respond(event, {"answer": first})
        except (TimeoutError, Dropped):
            raise Postponed from None
        self.is_open = False

    async def late_answer(self) -> str:
        """Waits for the person, and returns the prompt that lets Hermes go on."""
        await self._answered.wait()
        self.is_open = False
        lines = [f"You asked: {asked.get('question')}\nThe answer: {text}" for asked, text in self._answers]
        return "\n\n".join(["[mesh] You were paused to wait for the person. Go on with the task.", *lines])

    async def _ask_all(self, questions: list[Json]) -> None:
        self._answers = [(question, await self._ask(question)) for question in questions]
        self._answered.set()

    async def _ask(self, question: Json) -> str:
        try:
            answer = await self._turn.ask_user(question.get("question", ""), question.get("choices"))
        except (Refused, UsageError) as error:
            return f"Refused: {error}"
        if answer is None:
            return _NO_ANSWER
        if names := ", ".join(file.name for file in answer.attachments):
            return f"{answer}\n[mesh] These files came with it, and can't reach you this way: {names}."
        return answer
