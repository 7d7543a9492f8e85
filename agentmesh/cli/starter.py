"""The first mesh.toml, which ``agentmesh init`` writes."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agentmesh.builtin.acp.installed import CodingAgent
from agentmesh.config.discovery import load_connector
from agentmesh.errors import UsageError
from agentmesh.hosts import FindsHost, Host

#: The agent of a mesh that has no host.
ECHO = "echo"

_HEAD = """\
# `agentmesh doctor` tries this file and `agentmesh up` runs it.
# Keep secrets out of it: "${NAME}" takes a value from the environment, or from .env beside this file.

[mesh]
max_hops = 10  # A message passes through at most so many turns, so every loop stops.
session = "per-channel-peer"  # Each person has a conversation of their own with each agent.
"""

_ECHO = f"""\
# Repeats what it is told. Any program that reads a prompt and prints an answer can be an agent.
[agents.{ECHO}]
type = "command"
command = ["cat"]
"""

_HOSTS_CHANNEL = """\
# After `agentmesh link AGENT --apply`, that agent's host dials this to start conversations itself.
# It is on loopback, and with no `token` it lets in only the agents.
[channels.hosts]
type = "websocket"
"""

_TELEGRAM = """\
# To chat in Telegram, make a bot with @BotFather, add TELEGRAM_TOKEN=... to .env, and uncomment this.
# [channels.telegram]
# type = "telegram"
# token = "${{TELEGRAM_TOKEN}}"
# agent = "{agent}"
# allow = []  # User ids. Nobody else is heard.
# follow_up = "2m"  # In a group, for so long after an answer, the same person needs no mention.
"""

_CODING_REMARKS = {
    "gemini": """\
# It has the mesh tools only in a folder that it trusts. If you trust what is in its workspace:
# env = { GEMINI_CLI_TRUST_WORKSPACE = "true" }
"""
}

_REMARKS = {
    "workspace": "  # Files for it are saved here, and it can send any file from here.",
    "handover": "  # It hands work over by tool, so its @mentions are plain text.",
}


def find_host(type: str, place: str | None) -> Host | None:
    connector = load_connector(type)
    return connector.find_host(place) if issubclass(connector, FindsHost) else None


def compose(
    hosts: Mapping[str, Host],
    coders: Sequence[CodingAgent] = (),
    chats: Sequence[Callable[[str], str]] = (),
) -> str:
    """``hosts`` is by connector type.

    Each of ``chats`` gives a channel's table, for the agent that is to get its messages.
    """
    tables = [_agent(type, host) for type, host in hosts.items()]
    tables += map(_coding_agent, coders)
    first = next(itertools.chain((h.agent for h in hosts.values()), (c.name for c in coders)), ECHO)
    channels = [
        *([_HOSTS_CHANNEL] if hosts else []),
        *([table(first) for table in chats] or [_TELEGRAM.format(agent=first)]),
    ]
    return "\n".join([_HEAD, *(tables or [_ECHO]), *channels])


def write(path: Path, text: str, *, replace: bool) -> Path | None:
    """Returns where the file that was replaced is kept."""
    backup = None
    try:
        data = text.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        _keep_out_of_git(path.parent / ".agentmesh")
        if replace and os.path.lexists(path):
            names = (path.with_name(f"{path.name}.bak{number or ''}") for number in itertools.count())
            backup = path.rename(next(name for name in names if not os.path.lexists(name)))
        with path.open("xb") as file:
            file.write(data)
    except UnicodeEncodeError:
        raise UsageError("A host's path is not UTF-8, which mesh.toml can't hold. Rename it.") from None
    except OSError as error:
        raise UsageError(f"{error.filename or path} can't be written: {error.strerror}.") from None
    return backup


def _agent(type: str, host: Host) -> str:
    lines = [f"[agents.{host.agent}]", f"type = {toml_value(type)}"]
    lines += [f"{key} = {toml_value(value)}" for key, value in host.keys.items()]
    if secret := host.secret:
        lines.append(f'{secret.key} = "${{{secret.variable}}}"')
    lines += [f"{key} = {toml_value(value)}{_REMARKS.get(key, '')}" for key, value in host.options.items()]
    lines.append(f"description = {toml_value(host.description)}  # The other agents choose by this.")
    return "\n".join(lines) + "\n"


def _coding_agent(agent: CodingAgent) -> str:
    return f"""\
[agents.{agent.name}]
type = "acp"
command = {toml_value([*agent.command])}
approvals = "ask"  # Its requests to edit or to run a command go to whoever sent the message.
# workspace = "~/projects/site"  # Where it works. Without this it gets an empty folder.
{_CODING_REMARKS.get(agent.name, "")}\
description = "{agent.title}: reads, writes and runs code"  # The other agents choose by this.
"""


def toml_value(value: str | list[str]) -> str:
    # JSON's strings and lists are TOML's too, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").replace("${", "$${")


def _keep_out_of_git(state_dir: Path) -> None:
    """It will hold keys and conversations. This way needs no repository yet, and edits no user's file."""
    state_dir.mkdir(mode=0o700, exist_ok=True)
    if not (rules := state_dir / ".gitignore").exists():
        rules.write_text("*\n")
