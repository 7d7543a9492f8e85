"""How the four coding agents are installed and started, for ``init`` and ``doctor``."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import attrs

from agentmesh.connector import Finding


@attrs.frozen
class CodingAgent:
    """A program that people run in a terminal, and the command with which it speaks ACP."""

    #: That program's name, and the agent's in the mesh.toml that ``init`` writes.
    name: str
    title: str
    command: tuple[str, ...]
    package: str

    @property
    def install(self) -> str:
        return f"npm install -g {self.package}"

    @property
    def is_installed(self) -> bool:
        return bool(shutil.which(self.command[0]))

    @property
    def lacks_adapter(self) -> bool:
        return bool(shutil.which(self.name)) and not self.is_installed


CODING_AGENTS = (
    CodingAgent("claude", "Claude Code", ("claude-agent-acp",), "@agentclientprotocol/claude-agent-acp"),
    CodingAgent("codex", "Codex", ("codex-acp",), "@agentclientprotocol/codex-acp"),
    CodingAgent("gemini", "Gemini CLI", ("gemini", "--acp"), "@google/gemini-cli"),
    CodingAgent("opencode", "opencode", ("opencode", "acp"), "opencode-ai"),
)


def install_advice(program: str) -> str:
    known = (f"Run `{agent.install}`" for agent in CODING_AGENTS if agent.command[0] == program)
    return f"{next(known, 'Install it')}, or give its path in `command`."


def wrong_command(command: Sequence[str]) -> Finding | None:
    """Started as a person would start it, the program waits for ever, or takes our greeting for a task."""
    for agent in CODING_AGENTS:
        if Path(command[0]).name == agent.name and not any("acp" in word for word in command[1:]):
            right = f"command = {json.dumps(agent.command)}"
            cure = (
                f"Set {right}."
                if agent.command[0] == agent.name
                else f"Run `{agent.install}`, and set {right}."
            )
            return Finding("error", f"Started like this, {agent.title} doesn't speak ACP.", cure)
    return None
