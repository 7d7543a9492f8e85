"""What differs from one ACP program to the next."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from agentmesh.connector import AgentError, Finding

if TYPE_CHECKING:
    from acp.schema import LoadSessionResponse


@attrs.frozen
class Launch:
    """How to start the program."""

    command: Sequence[str]
    cwd: Path
    #: Its whole environment.
    env: Mapping[str, str] = attrs.field(repr=False)
    #: What errors call it, if not by the first word of ``command``.
    name: str | None = None


@attrs.frozen(kw_only=True)
class Answer:
    """How a prompt ended."""

    #: What the agent said after its last tool call.
    text: str
    #: The last thing that it said before a tool call.
    narration: str
    stop_reason: str
    has_usage: bool


class Dialect:
    """The ways in which a program departs from ACP. The defaults are for one that keeps to it."""

    #: How many prompts one process runs at once.
    places: int = 64
    #: Whether it takes MCP servers over HTTP without saying so.
    takes_http: bool = False
    #: Whether a session must be forked after a prompt that was cancelled or ended in an error.
    forks_to_recover: bool = False
    #: Whether an unanswered prompt stays in the history, for the model to act on later.
    keeps_unanswered: bool = False
    #: Seconds after which it stops waiting for a permission.
    permission_timeout: float = math.inf
    #: What it means if it opens a session and has not dialled its MCP server. None if it may do so later.
    tools_ignored: Finding | None = None

    def restored(self, response: LoadSessionResponse) -> bool:
        """Whether a load that gave no error really found the session."""
        return True

    def reply(self, answer: Answer) -> str:
        """The turn's reply. Raises ``AgentError`` if the answer is a failure."""
        text = answer.text or answer.narration
        if answer.stop_reason == "cancelled" or (answer.stop_reason != "end_turn" and not text):
            raise AgentError(f"The agent stopped without an answer ({answer.stop_reason}).")
        return text

    def diagnose(self, error: str) -> Finding | None:
        """The cause and the cure, if this text from the program is a known one."""
        return None
