"""Reads lines without blocking the event loop, so that a question can be taken back."""

from __future__ import annotations

import os
import select
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import anyio

from agentmesh.cli import output

if TYPE_CHECKING:
    from agentmesh.chat import Approval


class Keyboard:
    """What a person types or a pipe brings, read without blocking the loop."""

    def __init__(self, descriptor: int) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._descriptor = descriptor
        self._unread = b""
        self._ended = False
        self._one_question = anyio.Lock()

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

    async def message(self) -> str | None:
        """A line; or, at a terminal, all the lines of a paste. A command stands alone."""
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

    async def approve(self, approval: Approval) -> bool:
        async with self._one_question:
            with self.asking(approval):
                return is_yes(await self.line())

    @contextmanager
    def asking(self, approval: Approval) -> Iterator[None]:
        # What was typed before the question is no answer to it.
        self._unread = b""
        termios.tcflush(self._descriptor, termios.TCIFLUSH)
        output.note((f"{approval.agent} asks for approval: ", "bold yellow"), approval.question)
        output.note(("Allow? [y/N] ", "bold yellow"), end="")
        try:
            yield
        except anyio.get_cancelled_exc_class():
            output.note(("(no longer asked)", "dim"))
            raise

    def _has_input(self) -> bool:
        return bool(select.select([self._descriptor], [], [], 0)[0])

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, 65536)
        except OSError:  # The terminal is gone.
            return b""


def is_yes(line: str | None) -> bool:
    return (line or "").strip().casefold() in ("y", "yes")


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
