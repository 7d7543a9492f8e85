"""The dialects of Claude Code, Codex, Gemini CLI and opencode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from agentmesh.builtin.acp.calls import ToolCall
from agentmesh.builtin.acp.claude import asking_settings
from agentmesh.builtin.acp.dialect import Answer, Dialect
from agentmesh.builtin.acp.opencode import MARKER
from agentmesh.builtin.acp.usage import Spent
from agentmesh.connector import AgentError, Finding, redact

_MAX_QUOTE = 400
_UNKNOWN_MODES = Finding(
    "warning",
    "This version has no mode in which it is known to ask, so `approvals` may not hold.",
    "Set `acp_mode` to one in which it asks, or install a tested version.",
)


class _Claude(Dialect):
    """Claude Code, behind its adapter."""

    title = "Claude Code"
    login = "Run `claude` and log in, or set ANTHROPIC_API_KEY in `env`."
    asking_modes = ("default", "plan", "dontAsk")
    unguarded = _UNKNOWN_MODES

    def session_meta(self, env: Mapping[str, str], workspace: Path, *, must_ask: bool) -> Mapping[str, Any]:
        # Or after most turns it pays its model to guess the next message, for an editor to show.
        options: dict[str, Any] = {"promptSuggestions": False}
        if must_ask:
            options["settings"] = asking_settings(env, workspace)
        return {"claudeCode": {"options": options}}

    def spent(self, answer: Answer) -> Sequence[Spent]:
        # These rows also count subagents and compaction, which `usage` leaves out.
        rows = []
        for model, counts in _by_model(answer):
            match counts:
                case {
                    "inputTokens": int(fresh),
                    "outputTokens": int(output),
                    "cachedInputTokens": int(read),
                    "cachedWriteTokens": int(written),
                }:
                    row = Spent(
                        input_tokens=fresh,
                        output_tokens=output,
                        cached_tokens=read,
                        cache_write_tokens=written,
                    )
                    rows.append(attrs.evolve(row, model=model))
        return [_with_cache(row) for row in rows or super().spent(answer)]

    def calls_server(self, call: ToolCall, server: str) -> bool:
        match call.meta:
            case {"claudeCode": {"mcpServer": {"name": name}}}:
                return bool(name == server)
        return False


class _Codex(Dialect):
    """Codex, behind its adapter."""

    title = "Codex"
    login = "Run `codex login`."
    asking_modes = ("read-only",)
    unguarded = _UNKNOWN_MODES
    tool_timeout = 300.0

    def reply(self, answer: Answer) -> str:
        # A model's failure comes as words, and ends the turn normally.
        match answer.meta:
            case {"codex": {"threadStatus": {"type": "systemError"}}}:
                raise AgentError(f"Codex reported an error: {redact(answer.text)[-_MAX_QUOTE:]}")
        return super().reply(answer)

    def spent(self, answer: Answer) -> Sequence[Spent]:
        return [_with_cache(_named(row, answer)) for row in super().spent(answer)]

    def calls_server(self, call: ToolCall, server: str) -> bool:
        match call.meta, call.input:
            case {"is_mcp_tool_call": True}, {"server": name}:
                return bool(name == server)
        return False


class _Gemini(Dialect):
    """Gemini CLI."""

    title = "Gemini CLI"
    login = "Run `gemini` and log in, or set GEMINI_API_KEY in `env`."
    asking_modes = ("default", "plan")
    unguarded = _UNKNOWN_MODES
    tool_timeout = 600.0
    hides_ask_user = True
    tools_ignored = Finding(
        "warning",
        "Gemini CLI doesn't trust its workspace, so it gets no mesh tools.",
        'If you trust what is in that folder, add GEMINI_CLI_TRUST_WORKSPACE = "true" to `env`.',
    )

    def spent(self, answer: Answer) -> Sequence[Spent]:
        return [_with_thoughts(_named(row, answer), answer) for row in super().spent(answer)]

    def calls_server(self, call: ToolCall, server: str) -> bool:
        match call.meta:
            case {"gemini-cli": {"mcp": {"server_name": name}}}:
                return bool(name == server)
        return False

    def is_aside(self, text: str) -> bool:
        return text.startswith("[MODE_UPDATE] ")


class _Opencode(Dialect):
    """opencode, which asks only where its configuration says so."""

    title = "opencode"
    login = "Run `opencode auth login`, or set your provider's key in `env`."
    unguarded = Finding(
        "warning",
        "opencode did not get the settings that make it ask, so `approvals` may not hold.",
        'Use command = ["opencode", "acp"]. '
        'Or have its own config ask for edit and bash, and set acp_mode = "build".',
    )

    def asking_mode(self, current: str | None, offered: Sequence[str]) -> str | None:
        return current if MARKER in offered else None

    def spent(self, answer: Answer) -> Sequence[Spent]:
        # They are only the last call's. With a model's name, the mesh would price them as the whole turn.
        rows = (attrs.evolve(row, model=None) for row in super().spent(answer))
        return [_with_cache(_with_thoughts(row, answer)) for row in rows]

    def calls_server(self, call: ToolCall, server: str) -> bool:
        # A call of this kind is announced by its tool's name. Later titles may be the model's words.
        return bool(call.start and call.start.kind == "other" and call.start.title.startswith(f"{server}_"))


#: By the name with which each greets us.
DIALECTS: Mapping[str, Dialect] = {
    "@agentclientprotocol/claude-agent-acp": _Claude(),
    "@agentclientprotocol/codex-acp": _Codex(),
    "gemini-cli": _Gemini(),
    "OpenCode": _Opencode(),
}


def _by_model(answer: Answer) -> list[tuple[str, object]]:
    rows = []
    match answer.meta:
        case {"quota": {"model_usage": [*entries]}}:
            for entry in entries:
                match entry:
                    case {"model": str(model), "token_count": counts}:
                        rows.append((model, counts))
    return rows


def _named(row: Spent, answer: Answer) -> Spent:
    """The sum of several models' tokens has no one price."""
    models = [model for model, _ in _by_model(answer)]
    return attrs.evolve(row, model=models[0] if len(models) == 1 else None)


def _with_cache(row: Spent) -> Spent:
    counts = (row.input_tokens, row.cached_tokens, row.cache_write_tokens)
    return attrs.evolve(row, input_tokens=sum(filter(None, counts)))


def _with_thoughts(row: Spent, answer: Answer) -> Spent:
    counts = (row.output_tokens, answer.usage.thought_tokens if answer.usage else None)
    return attrs.evolve(row, output_tokens=sum(filter(None, counts)))
