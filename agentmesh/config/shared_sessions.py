"""Warnings about sessions that several people could enter, as far as the file alone shows them."""

from __future__ import annotations

from collections.abc import Iterator

from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.connector import Finding
from agentmesh.envelope import Origin
from agentmesh.routing.directory import TAKEN_NAMES
from agentmesh.routing.session_keys import EVERYONE, session_key
from agentmesh.settings import SessionPolicy


def of_file(config: Config) -> Iterator[tuple[str, Finding]]:
    """All that the file alone shows, each with its table."""
    for agent in config.agents.values():
        yield from ((f"agents.{agent.name}", finding) for finding in of_session(config, agent))
    for channel in config.channels.values():
        yield from ((f"channels.{channel.name}", finding) for finding in of_name(config, channel))


def of_name(config: Config, channel: ChannelEntry) -> list[Finding]:
    name = channel.name
    if name not in TAKEN_NAMES or not _takes_claims(channel) or _is_believed(config, f"~{name}"):
        return []
    return [
        Finding(
            "warning",
            f"The name {name!r} is taken by {TAKEN_NAMES[name]}. This channel's users are kept apart from "
            f'those, and [identities] knows them as "~{name}:ID".',
            f'Rename the channel. Or, if you trust its clients and they need their "{name}" sessions, '
            f'add "*" = ["~{name}:*"] to [identities].',
        )
    ]


def of_session(config: Config, agent: AgentEntry) -> list[Finding]:
    if agent.options.mode == "run":
        return []
    policy = agent.options.session or config.mesh.session
    if policy == "main":
        return _of_main_session(config, agent)
    return [
        finding
        for channel in config.channels.values()
        if _takes_claims(channel) and agent.name in reached_from(config, channel)
        for finding in _of_links(config, channel, policy)
    ]


def _of_links(config: Config, channel: ChannelEntry, policy: SessionPolicy) -> Iterator[Finding]:
    """The links by which a client that claims an id gets into sessions from beyond its channel."""
    taken = channel.name in TAKEN_NAMES
    space = f"~{channel.name}" if taken else channel.name
    if policy != "per-peer" and not (taken and policy == "per-channel-peer"):
        return
    if _is_believed(config, space):
        others = "on any channel" if policy == "per-peer" else f"in {TAKEN_NAMES[channel.name]}"
        yield Finding(
            "warning",
            f"A client of {channel.name} can claim any id but 'local', and hear what that id said {others}.",
            f'Unless you trust all who have its token, remove "{space}:*" from [identities].',
        )
    for name, ids in config.identities.items():
        own = [one for one in ids if one.startswith(f"{space}:")]
        bare = [one for one in ids if ":" not in one]
        beyond = [one for one in ids if one not in own]
        if policy != "per-peer":
            beyond, bare = [one for one in beyond if one in bare or one.startswith(f"{channel.name}:")], []
        if name != EVERYONE and beyond and (links := own + bare):
            yield Finding(
                "warning",
                f"A client of {channel.name} can claim to be {name}, and hear what {name} said elsewhere: "
                f"[identities] has {', '.join(map(repr, links))}.",
                "Unless you trust all who have its token, list only other channels' ids, as channel:id.",
            )


def _takes_claims(channel: ChannelEntry) -> bool:
    connector = channel.connector
    # With no token it admits only agents.
    return bool(connector and connector.traits.chosen_ids and getattr(connector, "token", True))


def _is_believed(config: Config, space: str) -> bool:
    return f"{space}:{EVERYONE}" in config.identities.get(EVERYONE, ())


def _of_main_session(config: Config, agent: AgentEntry) -> list[Finding]:
    people: set[str] = set()
    open_channels = []
    for channel in config.channels.values():
        if channel.connector is None or agent.name not in reached_from(config, channel):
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


def reached_from(config: Config, channel: ChannelEntry) -> set[str]:
    """Through other agents too, since a task runs in the callee's session for the person who began it."""
    reached: set[str] = set()
    permissions = [channel.options.may_call]
    while permissions:
        allowed = permissions.pop()
        new = {name for name in config.agents if allowed is None or name in allowed} - reached
        reached |= new
        permissions += [config.agents[name].options.may_call for name in new]
    return reached
