"""What ``agentmesh doctor`` finds out about an app. It posts nothing and opens no socket."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence

from agentmesh.connector import Finding
from agentmesh_slack.api import CONNECT, Refusal
from agentmesh_slack.bot import Bot

_NEEDED = ("chat:write", "im:history", "im:write")
#: Each with what is lost without it. That a group's history can be read is tried out.
_WANTED = {
    "chat:write.customize": "agents have no name and picture of their own",
    "commands": "there is no slash command",
    "files:read": "files don't reach the agents",
    "files:write": "agents can't send files",
    "users:read": "people go by their ids",
}


def missing_scopes(bot: Bot) -> list[Finding]:
    cure = "Add it under OAuth & Permissions, and reinstall the app."
    return [
        Finding("warning", f"The app lacks the scope {scope}, so {_WANTED[scope]}.", cure)
        if scope in _WANTED
        else Finding("error", f"The app lacks the scope {scope}.", cure)
        for scope in (*_NEEDED, *_WANTED)
        if scope not in bot.api.scopes
    ]


async def examine(bot: Bot, app_token: str, groups: Sequence[str]) -> list[Finding]:
    findings = [Finding("ok", f"Signed in to {bot.workspace} as @{bot.handle}."), *missing_scopes(bot)]
    findings.append(await _tried("Socket Mode", bot.api.request(CONNECT, token=app_token)))
    for group in groups:
        reading = bot.api.request("conversations.history", {"channel": group, "limit": 1})
        findings.append(await _tried(f"Channel {group}", reading))
    return findings


async def _tried(subject: str, call: Awaitable[object]) -> Finding:
    try:
        await call
    except Refusal as refusal:
        return Finding("error", f"{subject}: {refusal.problem}", refusal.cure)
    return Finding("ok", f"{subject} is open to the bot.")
