"""What is shared and should not be: one session by several people, or one bot by the mesh and a host."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from agentmesh.config.discovery import load_connector
from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.connector import Finding
from agentmesh.envelope import Origin
from agentmesh.errors import UsageError
from agentmesh.hosts import HOST_TYPES, FindsHost, short_path
from agentmesh.routing.session_keys import session_key


def of_session(config: Config, agent: AgentEntry) -> list[Finding]:
    if (agent.options.session or config.mesh.session) != "main" or agent.options.mode == "run":
        return []
    people: set[str] = set()
    open_channels = []
    for channel in config.channels.values():
        if channel.connector is None or agent.name not in _reached_from(config, channel):
            continue
        if (allow := getattr(channel.connector, "allow", None)) is not None:
            # One key for each person, however many of their ids [identities] joins.
            origins = (Origin(channel=channel.type, account=channel.name, peer=str(id)) for id in allow)
            people |= {session_key(agent.name, origin, "per-peer", config.identities) for origin in origins}
        elif getattr(channel.connector, "token", True):  # With no token it admits only agents.
            open_channels.append(channel.name)
    if len(people) < 2 and not open_channels:
        return []
    who = f"All users of {', '.join(open_channels)}" if open_channels else f"{len(people)} people"
    table = f"agents.{agent.name}" if agent.options.session else "mesh"
    return [
        Finding(
            "warning",
            f'{who} share its one session (session = "main"), so each can learn what the others told it.',
            f'Set session = "per-channel-peer" in [{table}]. [identities] joins the ids of one person.',
        )
    ]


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


def _reached_from(config: Config, channel: ChannelEntry) -> set[str]:
    """Through other agents too, since a task runs in the callee's session for the person who began it."""
    reached: set[str] = set()
    permissions = [channel.options.may_call]
    while permissions:
        allowed = permissions.pop()
        new = {name for name in config.agents if allowed is None or name in allowed} - reached
        reached |= new
        permissions += [config.agents[name].options.may_call for name in new]
    return reached


def _hosts(config: Config) -> Iterator[tuple[type[FindsHost], Path | None]]:
    """Those in their usual places, whether they are in the mesh or not, and agents with a home elsewhere."""
    for connector in map(load_connector, HOST_TYPES):
        if issubclass(connector, FindsHost):
            yield connector, None
    for agent in config.agents.values():
        if isinstance(agent.connector, FindsHost) and (home := getattr(agent.connector, "home", None)):
            yield type(agent.connector), config.base_dir / home
