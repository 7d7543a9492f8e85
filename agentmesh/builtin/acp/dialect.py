"""What differs from one ACP program to the next."""

from __future__ import annotations

import math
from collections.abc import AsyncIterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from agentmesh.builtin.acp.calls import ToolCall
from agentmesh.builtin.acp.usage import Spent
from agentmesh.connector import AgentError, Finding

if TYPE_CHECKING:
    from acp.schema import LoadSessionResponse, Usage

# What "always" may cover. Any other kind, "execute" above all, holds acts that have nothing in common.
_ACTIONS = {
    "read": "read files",
    "search": "search files",
    "edit": "edit files in its workspace",
    "fetch": "fetch pages",
}


@attrs.frozen
class Launch:
    """How to start the program."""

    command: Sequence[str]
    cwd: Path
    #: Its whole environment.
    env: Mapping[str, str] = attrs.field(repr=False)
    #: What errors call it, if not by the first word of ``command``.
    name: str | None = None
    #: In place of the dialect's, for a program whose own settings decide it.
    permission_timeout: float | None = None


@attrs.frozen(kw_only=True)
class Answer:
    """How a prompt ended."""

    #: What the agent said after its last tool call.
    text: str
    #: The last thing that it said before a tool call.
    narration: str
    stop_reason: str
    has_usage: bool
    usage: Usage | None = None
    #: The program's own fields of the result, and of its last news of the session.
    meta: Mapping[str, Any] = attrs.Factory(dict)
    #: The session's model, if the program names it.
    model: str | None = None
    #: The title of a call that was denied, if the agent has said nothing since.
    denied: str | None = None


class Steering(Protocol):
    """The ways to reach a prompt while it runs."""

    @property
    def session(self) -> str: ...

    @property
    def greeting(self) -> Mapping[str, Any]:
        """The program's own fields of its answer to ``initialize``."""

    @property
    def updates(self) -> AsyncIterable[object]:
        """What the program has sent about the session since the steering began, as the SDK's classes."""

    @property
    def is_in_tool(self) -> bool:
        """Whether a tool call has begun, and has not been said to end."""

    async def request(self, method: str, params: Mapping[str, Any]) -> Any:
        """Calls an extension. ``method`` lacks its leading underscore."""

    async def prompt(self, text: str) -> None:
        """Sends a second prompt and waits for its end. If the first ends sooner, it is cancelled."""


class Dialect:
    """The ways in which a program departs from ACP. The defaults are for one that keeps to it."""

    #: What people call it.
    title: str = "It"
    #: What to do when it is not logged in.
    login: str = "Run it by hand and log in, or put its key in `env`."
    #: The modes in which it asks before an edit or a command. Any other is left for the first of them.
    asking_modes: Sequence[str] = ()
    #: What it means if it has no such mode. With this set, no turn then runs under ``approvals = "deny"``.
    unguarded: Finding | None = None
    #: Seconds after which it gives up on a tool, even one that shows progress.
    tool_timeout: float = math.inf
    #: The ``_meta`` with which its sessions are opened.
    session_meta: Mapping[str, Any] = MappingProxyType({})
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
    #: Whether ``usage`` is a running total, from 0 whenever the session is opened, and not the turn's own.
    usage_totals: bool = False

    def restored(self, response: LoadSessionResponse) -> bool:
        """Whether a load that gave no error really found the session."""
        return True

    def asking_mode(self, current: str | None, offered: Sequence[str]) -> str | None:
        """The mode to put a session in, unless ``approvals`` allows all. None if there is no such mode."""
        known = [mode for mode in self.asking_modes if mode in offered]
        return current if current in known else next(iter(known), None)

    def reply(self, answer: Answer) -> str:
        """The turn's reply. Raises ``AgentError`` if the answer is a failure."""
        text = answer.text or answer.narration
        if answer.denied is not None and answer.stop_reason in ("end_turn", "cancelled"):
            return f"{text}\n\n(I stopped, since this was not approved: {answer.denied:.200})".lstrip()
        if answer.stop_reason == "cancelled" or (answer.stop_reason != "end_turn" and not text):
            raise AgentError(f"The agent stopped without an answer ({answer.stop_reason}).")
        return text

    def spent(self, answer: Answer) -> Sequence[Spent]:
        """The tokens that the answer names, in one row for each model."""
        if (usage := answer.usage) is None or not usage.total_tokens:
            return []
        row = Spent(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_read_tokens,
            cache_write_tokens=usage.cached_write_tokens,
            model=answer.model,
        )
        return [row]

    def action(self, call: ToolCall) -> str | None:
        """The kind of action that a person's "always" covers. With None it covers this exact call."""
        return _ACTIONS.get(call.kind)

    def calls_server(self, call: ToolCall, server: str) -> bool:
        """Whether this is surely a call of that MCP server's tools. What a model writes proves nothing."""
        return False

    def is_aside(self, text: str) -> bool:
        """Whether this chunk is the program's own remark, and no part of the reply."""
        return False

    async def steer(self, running: Steering, text: str) -> bool:
        """Whether the model has been given this correction. If not, the mesh starts the turn again."""
        match running.greeting:
            case {"steering": {"supported": True}}:
                # Without this, an idle session would start a turn that nobody waits for.
                meta = {"steering": {"idleBehavior": "promptRequired"}}
                prompt = [{"type": "text", "text": text}]
                params = {"sessionId": running.session, "prompt": prompt, "_meta": meta}
                match await running.request("session/steering", params):
                    case {"outcome": "injected"}:
                        return True
        return False

    def diagnose(self, error: str) -> Finding | None:
        """The cause and the cure, if this text from the program is a known one."""
        return None
