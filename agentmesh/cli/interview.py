"""Puts a chain's approvals and questions to the person in ``agentmesh chat``, one at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from agentmesh.chat import Approval, Verdict
from agentmesh.cli.keyboard import Asked, Keyboard, Line, verdict_of
from agentmesh.cli.screen import Screen
from agentmesh.envelope import Question
from agentmesh.serve.seat import TOO_LATE

if TYPE_CHECKING:
    from agentmesh.cli.editor import Editor


class Interview:
    """The chat reads every line itself, since it may be a command, and offers the others to ``take``."""

    def __init__(self, keyboard: Keyboard | Editor, screen: Screen) -> None:
        self._keyboard = keyboard
        self._screen = screen
        self._one_at_a_time = anyio.Lock()
        self._open: Asked | None = None
        self._answered = anyio.Event()
        self._answer = ""
        #: The one that closed last, while a word that would have answered it can mean nothing else.
        self._closed: Asked | None = None

    async def approve(self, approval: Approval) -> Verdict:
        return verdict_of(await self._put(Asked.of_approval(approval)))

    async def ask(self, question: Question) -> str | None:
        return (await self._put(Asked.of_question(question))).strip() or None

    def take(self, line: Line) -> bool:
        """Whether the line was an answer, in time or not."""
        if line.asked and line.asked is self._open:
            self._open, self._closed, self._answer = None, line.asked, line.text
            self._answered.set()
            return True
        if not line.text.strip():
            return False
        closed, self._closed = self._closed, None
        if line.asked or (closed and closed.is_choice(line.text)):
            self._screen.aside(TOO_LATE)
            return True
        return False

    def note_end(self) -> None:
        """Once the reply is there, a "yes" after an answered question is more likely meant for the reply."""
        if self._answered.is_set():
            self._closed = None

    async def _put(self, asked: Asked) -> str:
        async with self._one_at_a_time:
            self._screen.end_line()
            self._open, self._answered = asked, anyio.Event()
            try:
                with self._keyboard.asking(asked):
                    await self._answered.wait()
                return self._answer
            finally:
                if self._open:
                    self._open, self._closed = None, asked
                    self._screen.aside("(no longer asked)")
