"""How the agent contract tells an agent what to do: by an instruction at the end of each message."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs

_INSTRUCTION = re.compile(r"steer-([a-z]+)\(([^()\n]*)\)")


@attrs.frozen
class Step:
    """What the agent should do next.

    ``answer``: answer ``text``. ``silent``: answer nothing; a model answers ``text``, a silence marker.
    ``fail``: fail with ``text``. ``hang``: stream ``text`` if there is any, and never finish.
    """

    action: Literal["answer", "silent", "fail", "hang"]
    text: str = ""
    signal: Path | None = None

    def begin(self) -> None:
        """Tells the test that the agent has got this far, from whatever process. Call it before acting."""
        if self.signal is not None:
            self.signal.touch()


def decide(user_texts: Sequence[str], *, images: int = 0) -> Step:
    """The next step, given the session's user messages so far and how many images came with the last.

    The last instruction wins, since some agents join a failed or cancelled prompt to the next one.
    """
    found = [match for text in user_texts for match in _INSTRUCTION.finditer(text)]
    if not found:
        return Step("answer", "no instruction")
    verb, argument = found[-1].groups()
    before = found[-1].string[: found[-1].start()]
    match verb:
        case "say":
            return Step("answer", argument)
        case "recall":
            said = [match[2] for match in found if match[1] == "say"]
            return Step("answer", f"recalled {' '.join(said) or 'nothing'}")
        case "measure":
            return Step("answer", fingerprint(before[-int(argument) :]))
        case "skim":
            return Step("answer", fingerprint(visible(before)[-int(argument) :]))
        case "look":
            return Step("answer", f"images {images}")
        case "silent":
            return Step("silent", "NO_REPLY")
        case "fail":
            return Step("fail", argument)
        case "hang":
            return Step("hang", signal=Path(argument) if argument else None)
        case "draft":
            return Step("hang", argument)
    return Step("fail", f"unknown instruction {verb}")


def instruction(verb: str, argument: object = "") -> str:
    return f"steer-{verb}({argument})"


def fingerprint(text: str) -> str:
    return f"length {len(text)} digest {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def visible(text: str) -> str:
    """The text without spaces and invisible characters, which connectors insert to defuse commands."""
    return "".join(c for c in text if not c.isspace() and unicodedata.category(c) != "Cf")
