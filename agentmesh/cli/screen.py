"""Shows a chain in ``agentmesh chat`` as it happens. It only appends, so it needs no cursor movement."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from agentmesh.chat import Progress
from agentmesh.cli import output
from agentmesh.envelope import Kind
from agentmesh.result import Message, Result

if TYPE_CHECKING:
    from agentmesh.cli.editor import Editor


class Screen:
    """What the terminal chat has shown of the running chain."""

    def __init__(self, editor: Editor | None) -> None:
        self._editor = editor
        #: How much of each turn's text is on the screen.
        self._streamed: dict[str, str] = {}
        #: The turn whose text the cursor stands behind.
        self._open: str | None = None
        self._answered: set[str | None] = set()
        #: Each turn's interim words, where they were too long for the line of a handover.
        self._said: dict[str, str] = {}

    async def progress(self, progress: Progress) -> None:
        # Progress travels by another way than messages, and can come after the answer.
        if progress.turn in self._answered:
            return
        if progress.kind == "tool":
            self.aside(f"  {progress.agent} · {output.one_line(progress.text)}")
        elif progress.kind == "text" and not progress.delegated and sys.stdout.isatty():
            # A reply is stripped, so space at the end waits until words follow it.
            self._stream(progress.turn, progress.agent, progress.text.strip())

    async def message(self, message: Message) -> None:
        turn = message.parent or message.id
        if message.kind is Kind.NOTICE:
            # A question is put when its turn comes, with a prompt of its own.
            if not message.question:
                self.problem(message.text)
        elif message.kind is Kind.REPLY and message.interim:
            return
        elif message.kind in (Kind.REPLY, Kind.PROGRESS):
            self._conclude(turn, message.sender, message.text)
        elif message.interim and output.one_line(message.text) != message.text:
            self._conclude(turn, message.sender, message.text)
            self._said[turn] = message.text
            if not message.reason:
                self.aside(f"  {message.sender} → {message.recipient} ({message.kind})")
        elif message.kind is not Kind.REQUEST and not message.reason:
            text = "" if self._said.get(turn) == message.text else f": {output.one_line(message.text)}"
            if (streamed := self._streamed.get(turn)) and message.text.startswith(streamed):
                self._conclude(turn, message.sender, message.text)
                text = ""
            self.aside(f"  {message.sender} → {message.recipient} ({message.kind}){text}")

    async def finish(self, agent: str, result: Result) -> None:
        # A call with an agent's token gets its answer whole.
        if result.text and not any(message.kind is Kind.REPLY for message in result.transcript):
            self._conclude(result.chain, agent, result.text)
        if result.status == "silent":
            self.aside(f"{agent} gave no answer.")
        self.end_line()
        self._streamed.clear()
        self._answered.clear()
        self._said.clear()

    def aside(self, text: str) -> None:
        self._note((text, "dim"))

    def problem(self, text: str) -> None:
        self._note(("mesh: ", "bold yellow"), text)

    def end_line(self) -> None:
        if self._open is not None:
            self._open = None
            self._write("", "\n")

    def show_working(self, is_working: bool) -> None:
        if self._editor:
            self._editor.hint("(working: /steer TEXT, /status, /stop)" if is_working else "")

    def whole_lines(self) -> AbstractContextManager[None]:
        """For printing them."""
        self.end_line()
        return self._editor.above() if self._editor else nullcontext()

    def _note(self, *parts: output.Part) -> None:
        with self.whole_lines():
            output.note(*parts)

    def _write(self, label: str, text: str) -> None:
        if self._editor:
            self._editor.write(label, text)
        else:
            output.say((label, "bold cyan"), end="")
            output.verbatim(text)

    def _conclude(self, turn: str, agent: str, text: str) -> None:
        self._stream(turn, agent, text)
        self.end_line()
        self._streamed.pop(turn, None)
        self._answered.add(turn)

    def _stream(self, turn: str, agent: str, text: str) -> None:
        shown = self._streamed.get(turn, "")
        if text == shown:
            return
        goes_on = text.startswith(shown)
        more = text[len(shown) :] if goes_on else text
        label = ""
        if self._open != turn or not goes_on:
            self.end_line()
            label = f"{agent}: "
            more = more.lstrip() if shown else more
        self._write(label, more)
        self._streamed[turn], self._open = text, turn
