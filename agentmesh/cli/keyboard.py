"""Reads lines without blocking the event loop, so that a question can be taken back."""

from __future__ import annotations

import os
import select
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio
import attrs

from agentmesh.chat import Approval, Verdict
from agentmesh.cli import output
from agentmesh.envelope import Question
from agentmesh.routing import notices
from agentmesh.routing.questions import chosen

PROMPT = "> "

_VERDICTS: dict[str, Verdict] = {
    "y": True,
    "yes": True,
    "a": "always",
    "always": "always",
    "n": False,
    "no": False,
}
# A terminal that edits the line itself drops whatever goes beyond this.
_LONGEST_TYPED_LINE = 4095


@attrs.frozen(eq=False)
class Asked:
    """An approval or a question, as a terminal puts it."""

    lead: str
    text: str
    prompt: str
    options: tuple[str, ...] = ()

    @classmethod
    def of_approval(cls, approval: Approval) -> Asked:
        prompt = f"Allow? [y/N] (a: always, in this session, for {approval.always}) "
        return cls(f"{approval.agent} asks for approval: ", approval.question, prompt, tuple(_VERDICTS))

    @classmethod
    def of_question(cls, question: Question) -> Asked:
        lead, space, text = notices.asks(question).partition(": ")
        return cls(lead + space, text, "Answer (Enter for none): ", question.options)

    def show(self) -> None:
        output.note((self.lead, "bold yellow"), self.text)

    def is_choice(self, text: str) -> bool:
        return chosen(text, self.options) is not None


class Line(NamedTuple):
    """What a person has entered, and what they were being asked when they began it."""

    text: str
    asked: Asked | None = None


class Keyboard:
    """What a person types or a pipe brings, read without blocking the loop."""

    def __init__(self, descriptor: int) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._descriptor = descriptor
        self._unread = b""
        self._ended = False
        self._one_question = anyio.Lock()
        self._asked: Asked | None = None

    async def line(self) -> str | None:
        """None at the end of the input."""
        await anyio.lowlevel.checkpoint()
        while b"\n" not in self._unread:
            # Asked anew after each wait, since Ctrl-C or a question throws the input away.
            while not (self._ended or self._has_input()):
                await anyio.wait_readable(self._descriptor)
            more = b"" if self._ended else self._read()
            if not more and not self._unread:
                return None
            self._unread += more or b"\n"
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace").removesuffix("\r")

    async def message(self) -> Line | None:
        """A line; or, at a terminal, all the lines of a paste. A command stands alone."""
        while (text := await self._pasted()) is not None:
            if not self.is_terminal or max(map(len, text.encode().split(b"\n"))) < _LONGEST_TYPED_LINE:
                return Line(text, self._asked)
            output.note(("mesh: ", "bold yellow"), "The terminal cut that line short, so it was not sent.")
            output.note((self._asked.prompt if self._asked else PROMPT, "bold"), end="")
        return None

    async def _pasted(self) -> str | None:
        first = await self.line()
        if first is None or first.startswith("/"):
            return first
        lines = [first]
        while self.is_terminal and self._has_input():
            # Ctrl-D reads as nothing, and only once.
            self._ended = not (more := self._read())
            if self._ended:
                break
            lines.append(more.decode(errors="replace").removesuffix("\n"))
        return "\n".join(lines)

    async def approve(self, approval: Approval) -> Verdict:
        return verdict_of(await self._put(Asked.of_approval(approval)))

    async def answer(self, question: Question) -> str | None:
        return (await self._put(Asked.of_question(question))).strip() or None

    async def _put(self, asked: Asked) -> str:
        async with self._one_question:
            try:
                with self.asking(asked):
                    line = await self.message()
            except anyio.get_cancelled_exc_class():
                output.note(("(no longer asked)", "dim"))
                raise
            return line.text if line else ""

    @contextmanager
    def asking(self, asked: Asked) -> Iterator[None]:
        # What was typed before the question is no answer to it.
        self._unread = b""
        termios.tcflush(self._descriptor, termios.TCIFLUSH)
        asked.show()
        output.note((asked.prompt, "bold yellow"), end="")
        self._asked = asked
        try:
            yield
        finally:
            self._asked = None

    def _has_input(self) -> bool:
        return bool(select.select([self._descriptor], [], [], 0)[0])

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, 65536)
        except OSError:  # The terminal is gone.
            return b""


def verdict_of(text: str) -> Verdict:
    return _VERDICTS.get(text.strip().casefold(), False)


@contextmanager
def terminal() -> Iterator[Keyboard | None]:
    """The terminal that shows standard error, also when standard input is a pipe."""
    try:
        descriptor = os.open(os.ttyname(sys.stderr.fileno()), os.O_RDONLY | os.O_NOCTTY)
    except OSError:
        yield None
        return
    try:
        yield None if _in_background(descriptor) else Keyboard(descriptor)
    finally:
        os.close(descriptor)


def _in_background(descriptor: int) -> bool:
    """Reading would then suspend the process."""
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:
        return False
