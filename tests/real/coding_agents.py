"""The coding agents of scripts/install-coding-agents, in homes that know only a scripted model."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.real.cache import CACHE, require
from tests.real.model import Call

FOLDER = CACHE / "coding-agents"
PATH = os.pathsep.join([str(FOLDER / "node_modules" / ".bin"), str(CACHE / "node" / "bin"), os.defpath])
#: Dollars a million tokens, which opencode is told of its model.
OPENCODE_PRICES = {"input": 2, "output": 10, "cache_read": 1}


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    #: Given a home and the model's address, writes the program's files and returns its variables.
    settle: Callable
    #: The call with which its model writes a text to a path.
    write: Callable
    #: The call with which its model runs a command.
    run: Callable
    #: What it calls a tool of an MCP server.
    mcp_name: str

    def environment(self, home, model):
        """Skips or fails the test if the program is not there."""
        require(FOLDER / "installed", "No coding agents: run scripts/install-coding-agents")
        home.mkdir(parents=True, exist_ok=True)
        return {"HOME": str(home), "PATH": PATH, **self.settle(home, model.root)}

    def mesh_tool(self, request, tool, **arguments):
        server = re.search(r"mesh_[0-9a-f]{16}", json.dumps(request.body))
        return Call(self.mcp_name.format(server=server[0] if server else "missing", tool=tool), arguments)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def _claude(home, url):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "fake-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _codex(home, url):
    provider = f'name = "fake", base_url = "{url}/v1", request_max_retries = 0, stream_max_retries = 0'
    lines = [
        'model = "scripted"',
        'model_provider = "fake"',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "features.plugins = false",
        f"model_providers.fake = {{ {provider} }}",
    ]
    put(home / ".codex" / "config.toml", "\n".join(lines))
    return {"NO_BROWSER": "1"}


def _gemini(home, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-flash"},
    }
    put(home / ".gemini" / "settings.json", settings)
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "fake-key", "GEMINI_CLI_TRUST_WORKSPACE": "true"}


def _opencode(home, url):
    scripted = {"limit": {"context": 200_000, "output": 8000}, "cost": OPENCODE_PRICES}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "fake-key"},
        "models": {"scripted": scripted},
    }
    settings = {"model": "fake/scripted", "autoupdate": False, "provider": {"fake": provider}}
    put(home / ".config" / "opencode" / "opencode.json", settings)
    return {
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "npm_config_offline": "true",
    }


def _patch(path, text):
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
    return Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"})


CLAUDE = Program(
    "claude",
    ["claude-agent-acp"],
    _claude,
    lambda path, text: Call("Write", {"file_path": str(path), "content": f"{text}\n"}),
    lambda command: Call("Bash", {"command": command}),
    "mcp__{server}__{tool}",
)
CODEX = Program(
    "codex",
    ["codex-acp"],
    _codex,
    _patch,
    lambda command: Call(
        "exec_command", {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Why"}
    ),
    "mcp__{server}.{tool}",
)
GEMINI = Program(
    "gemini",
    ["gemini", "--acp"],
    _gemini,
    lambda path, text: Call("write_file", {"file_path": str(path), "content": f"{text}\n"}),
    lambda command: Call("run_shell_command", {"command": command}),
    "mcp_{server}_{tool}",
)
OPENCODE = Program(
    "opencode",
    ["opencode", "acp"],
    _opencode,
    lambda path, text: Call("write", {"filePath": str(path), "content": f"{text}\n"}),
    lambda command: Call("bash", {"command": command, "description": "Why"}),
    "{server}_{tool}",
)
PROGRAMS = [CLAUDE, CODEX, GEMINI, OPENCODE]
