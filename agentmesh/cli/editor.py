"""Line editing and history for ``agentmesh chat``. The line being typed stays below all that is printed."""

from __future__ import annotations

import os
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
from prompt_toolkit import PromptSession
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.cells import chop_cells

from agentmesh.cli import output
from agentmesh.cli.keyboard import PROMPT, Asked, Line
from agentmesh.tasks import background


class Editor:
    """One prompt that runs for the whole chat, so that no key is lost or echoed between two lines."""

    is_terminal = True

    def __init__(self) -> None:
        self._lines: deque[Line] = deque()
        self._arrived = anyio.Event()
        self._has_ended = False
        self._asked: Asked | None = None
        #: What the line in hand answers: that which was being asked when its first key was typed.
        self._begun_for: Asked | None = None
        #: The speaker and the words of a line of output that is still growing.
        self._label = self._unfinished = ""
        self._hint = ""
        screen = Vt100_Output.from_pty(sys.stderr, term=os.environ.get("TERM"))
        # Nothing here needs the cursor's place, and a terminal that doesn't tell it would get a warning.
        screen.enable_cpr = False
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            history=_history(),
            key_bindings=self._keys(),
            output=screen,
            erase_when_done=True,
            enable_suspend=True,
        )
        self._session.default_buffer.on_text_changed += self._follow_question

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def run() -> None:
            # Ctrl-D, or the terminal is gone.
            with suppress(EOFError, OSError):
                await self._session.app.run_async(handle_sigint=False, set_exception_handler=False)
            self._has_ended = True
            self._arrived.set()

        async with background() as tasks:
            tasks.start_soon(run)
            yield

    async def message(self) -> Line | None:
        """None at the end. Lines that came at once are a paste that the terminal did not mark as one."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not (self._lines or self._has_ended):
            self._arrived = anyio.Event()
            await self._arrived.wait()
        if not self._lines:
            return None
        text, asked = self._lines.popleft()
        while self._lines and not text.startswith("/"):
            text += f"\n{self._lines.popleft().text}"
        return Line(text, asked)

    @contextmanager
    def asking(self, asked: Asked) -> Iterator[None]:
        with self.above():
            asked.show()
        self._asked = asked
        self._follow_question()
        try:
            yield
        finally:
            self._asked = None
            self._follow_question()

    def hint(self, text: str) -> None:
        """A line over the prompt, which leaves no trace."""
        self._hint = text
        self._session.app.invalidate()

    @contextmanager
    def above(self) -> Iterator[None]:
        """For printing whole lines."""
        app = self._session.app
        # The library's own `in_terminal` turns the terminal's echo on meanwhile, which garbles fast typing.
        if app.is_running:
            app.renderer.erase()
        try:
            yield
        finally:
            app.invalidate()

    def write(self, label: str, text: str) -> None:
        """An agent's words as they come. Until its line ends, they are drawn as a part of the prompt."""
        self._label = label or self._label
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline:
            with self.above():
                output.say((self._label, "bold cyan"), end="")
                output.verbatim(f"{lines}\n")
            self._label = ""
        self._session.app.invalidate()

    def _prompt(self) -> StyleAndTextTuples:
        size = self._session.output.get_size()
        rows = chop_cells(output.printable(self._label + self._unfinished).expandtabs(), size.columns - 1)
        words = "".join(f"{row}\n" for row in rows[-max(1, size.rows // 2) :] if row)
        hint = f"{self._hint}\n" if self._hint and not self._asked else ""
        dim, bold = ("", "") if os.environ.get("NO_COLOR") else ("ansibrightblack", "bold")
        return [("", words), (dim, hint), (bold, self._prompt_text)]

    @property
    def _prompt_text(self) -> str:
        return output.printable(self._begun_for.prompt) if self._begun_for else PROMPT

    def _follow_question(self, _: object = None) -> None:
        if not self._session.default_buffer.text:
            self._begun_for = self._asked
            self._session.app.invalidate()

    def _keys(self) -> KeyBindings:
        keys, editing = KeyBindings(), has_focus(DEFAULT_BUFFER)

        @keys.add("enter", filter=editing)
        def send(event: KeyPressEvent) -> None:
            line = Line(event.current_buffer.text, self._begun_for)
            with self.above():
                output.note((self._prompt_text, "bold"), line.text)
            # An answer may be a secret, and means nothing without its question.
            if not (line.asked or line.text.startswith(" ")):
                with suppress(OSError):
                    event.current_buffer.append_to_history()
            self._clear()
            self._lines.append(line)
            self._arrived.set()

        @keys.add("escape", "enter", filter=editing)
        def break_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-c", filter=editing)
        def interrupt(_: KeyPressEvent) -> None:
            self._clear()
            self._lines.clear()
            signal.raise_signal(signal.SIGINT)

        return keys

    def _clear(self) -> None:
        self._session.default_buffer.reset()
        self._follow_question()


def _history() -> History:
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "agentmesh")
    try:
        path = folder.expanduser() / "chat-history"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.chmod(0o600)
    except (OSError, RuntimeError) as error:
        output.note((f"This chat's history is not kept: {error}", "dim"))
        return InMemoryHistory()
    return FileHistory(path)
