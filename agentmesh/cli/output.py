"""Writes to the terminal or a pipe. Whatever text passes through here stays text."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TextIO

from agentmesh.routing.text.controls import UNSAFE
from agentmesh.routing.text.controls import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

#: Text, or text and a Rich style.
Part = str | tuple[str, str]

_closed: set[int] = set()


def one_line(text: str, longest: int = 200) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= longest else f"{line[: longest - 1]}…")


def say(*parts: Part, end: str = "\n") -> None:
    """A line on standard output."""
    _print(sys.stdout, parts, end)


def note(*parts: Part, end: str = "\n") -> None:
    """A line on standard error."""
    _print(sys.stderr, parts, end)


def verbatim(text: str) -> None:
    """Standard output gets exactly this, in UTF-8, unless it is a terminal."""
    _write(sys.stdout, printable(text) if sys.stdout.isatty() else text)


def as_json(value: object) -> str:
    """One line. An attrs instance becomes an object."""
    import attrs

    text = json.dumps(value, ensure_ascii=False, default=attrs.asdict)
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(value: object) -> None:
    verbatim(as_json(value) + "\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    """Aligned columns, a line a row. No cell is cut or wrapped, so ids can be copied and lines searched."""
    from rich.cells import cell_len

    lines = [[(heading, "bold") for heading in headings]]
    lines += [[(one_line(text, 2000), style) for text, style in map(_pair, row)] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        text = styled(*((cell + " " * (width - cell_len(cell) + 2), style) for (cell, style), width in cells))
        text.rstrip()
        console(stderr=False).print(text, soft_wrap=True)


def styled(*parts: Part) -> Text:
    from rich.text import Text

    return Text.assemble(*((printable(text), style) for text, style in map(_pair, parts)))


def is_closed() -> bool:
    """Whether standard output was a pipe whose reader has left."""
    return sys.stdout.fileno() in _closed


@cache
def console(*, stderr: bool = False) -> Console:
    """Reads no markup. Text from outside must still go through ``styled`` or ``printable``."""
    from rich.console import Console

    class QuietConsole(Console):
        """A console that goes on in silence once its pipe is closed."""

        def on_broken_pipe(self) -> None:
            _discard(stream)

    stream = sys.stderr if stderr else sys.stdout
    if reconfigure := getattr(stream, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    # Left to itself, Rich takes NO_COLOR to allow bold and dim.
    plain = bool(os.environ.get("NO_COLOR"))
    return QuietConsole(
        file=stream, markup=False, emoji=False, highlight=False, color_system=None if plain else "auto"
    )


def clock(moment: float) -> str:
    """The local time, with the date unless that is today."""
    then = time.localtime(moment)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M:%S", then)


def span(seconds: float) -> str:
    seconds = max(seconds, 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.0f}ms"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def replace_closed_streams() -> None:
    """Python has None for a stream that was closed, as by ``>&-``."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


def _print(stream: TextIO, parts: Sequence[Part], end: str) -> None:
    # A log has several lines for each message, and without colour Rich would only slow it down.
    if _may_have_colour(stream):
        console(stderr=stream is sys.stderr).print(styled(*parts), end=end, soft_wrap=True)
    else:
        _write(stream, printable("".join([text for text, _ in map(_pair, parts)])) + end)


@cache
def _may_have_colour(stream: TextIO) -> bool:
    return stream.isatty() or bool(os.environ.get("FORCE_COLOR"))


def _write(stream: TextIO, text: str) -> None:
    unwritten = memoryview(text.encode(errors="replace"))
    try:
        stream.flush()
        while unwritten:
            unwritten = unwritten[stream.buffer.write(unwritten) :]
        stream.buffer.flush()
    except BrokenPipeError:
        _discard(stream)


def _pair(part: Part) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part


def _discard(stream: TextIO) -> None:
    """So that later writes, and the flush at exit, don't fail too."""
    _closed.add(stream.fileno())
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())
