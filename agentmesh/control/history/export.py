"""A chain as Markdown, in which nothing that a person or an agent wrote is read as Markdown or HTML."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from agentmesh.control.history.values import Line, Transcript
from agentmesh.routing.text.controls import fenced, printable


def markdown(chain: Transcript) -> str:
    return "".join(f"{block}\n\n" for block in _blocks(chain))


def _blocks(chain: Transcript) -> Iterator[str]:
    yield f"# Chain {_code(chain.chain)}"
    name = f" ({_code(chain.name)})" if chain.name else ""
    yield "\n".join(
        [
            f"- Began: {_clock(chain.time)}",
            f"- Peer: {_code(chain.peer)}{name} in {_code(chain.channel)}",
            f"- Status: {chain.status}{f' ({_code(chain.reason)})' if chain.reason else ''}",
            f"- Turns: {chain.turns}",
        ]
    )
    if chain.withheld:
        yield chain.withheld
    for message in chain.messages:
        yield from _message(message, chain.peer)


def _message(message: Line, peer: str) -> Iterator[str]:
    route = f"{_code(message.sender)} → {_code(message.recipient or peer)}"
    reason = f" ({_code(message.reason)})" if message.reason else ""
    yield f"## {route}: {message.kind}{reason}, {_clock(message.time)}"
    if message.text:
        yield fenced(message.text)
    if message.files:
        yield "\n".join(
            f"- File{f' {_code(file.name)}' if file.name else ''}, {file.size:,} bytes"
            for file in message.files
        )


def _code(text: str) -> str:
    """A code span on one line. Backslashes would not keep a renderer from making links of addresses."""
    text = printable(text).replace("\n", "\\n")
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # A renderer takes one space off each end.
    pad = " " if not text or text[0] in "` " or text[-1] in "` " else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _clock(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).astimezone().isoformat(" ", "seconds")
