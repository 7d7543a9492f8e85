"""Finds a Telegram bot that a host polls too."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from agentmesh.config.discovery import load_connector
from agentmesh.config.model import ChannelEntry, Config
from agentmesh.connector import Finding
from agentmesh.errors import UsageError
from agentmesh.hosts import HOST_TYPES, FindsHost, short_path


def of_bot(config: Config, channel: ChannelEntry) -> list[Finding]:
    if channel.type != "telegram":
        return []
    findings = []
    for finder, home in _hosts(config):
        try:
            file = finder.polled_bots(home).get(getattr(channel.connector, "token", ""))
        except UsageError as error:
            message = f"Can't tell whether a host polls this bot too: {error}"
            findings.append(Finding("warning", message, "Mend that file, or compare the tokens yourself."))
            continue
        if file:
            message = f"{short_path(file)} gives this bot to its host too, and each gets only some messages."
            cure = "Turn Telegram off there and restart that host, or make a bot for the mesh alone."
            findings.append(Finding("error", message, cure))
    return list(dict.fromkeys(findings))


def _hosts(config: Config) -> Iterator[tuple[type[FindsHost], Path | None]]:
    """Those in their usual places, whether they are in the mesh or not, and agents with a home elsewhere."""
    for connector in map(load_connector, HOST_TYPES):
        if issubclass(connector, FindsHost):
            yield connector, None
    for agent in config.agents.values():
        if isinstance(agent.connector, FindsHost) and (home := getattr(agent.connector, "home", None)):
            yield type(agent.connector), config.base_dir / home
