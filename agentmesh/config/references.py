"""The checks that concern more than one key."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator
from itertools import permutations

from agentmesh.config.model import Config
from agentmesh.config.rules import check_name
from agentmesh.config.tables import key_path
from agentmesh.envelope import AGENT_CHANNEL
from agentmesh.errors import ConfigError, nearest
from agentmesh.routing.addressing import fold_trigger
from agentmesh.routing.session_keys import EVERYONE
from agentmesh.settings import NatsSettings

#: A key, and what is wrong with it.
Problem = tuple[str, str]


def check_config(config: Config) -> None:
    """Raises ``ConfigError`` with every clash and every reference that leads nowhere."""
    if problems := [f"{where}: {problem}" for where, problem in cross_check(config)]:
        raise ConfigError(*problems)


def is_shared(nats: NatsSettings) -> bool:
    """Whether other processes may bring agents and channels that this one knows nothing of."""
    return bool(nats.url or nats.listen)


def cross_check(config: Config, disabled: Collection[str] = ()) -> Iterator[Problem]:
    yield from _names(config)
    yield from _handles(config)
    yield from _references(config, disabled)
    yield from _identities(config)
    yield from _channel_types(config)
    yield from _nats(config.nats)


def _names(config: Config) -> Iterator[Problem]:
    taken: dict[str, str] = {}
    for section, names in (("agents", config.agents), ("channels", config.channels)):
        for name in names:
            where = key_path(section, name)
            try:
                check_name(name, where)
            except ConfigError as error:
                yield where, str(error).removeprefix(f"{where}: ")
            if (first := taken.setdefault(name.casefold(), where)) != where:
                yield where, f"{first} has the same name, letter case aside. Rename one of them."
    for name, entry in config.channels.items():
        # Such a channel's name stands for its type, so its clients could pose as that type's users.
        if entry.connector and entry.connector.traits.chosen_ids and name != entry.type:
            types = {AGENT_CHANNEL, *(channel.type for channel in config.channels.values())}
            if name in types:
                yield (
                    key_path("channels", name),
                    "its clients would share sessions with that type's. Rename it.",
                )


def _handles(config: Config) -> Iterator[Problem]:
    handles = {name.casefold(): name for name in config.agents}
    triggers: dict[str, str] = {}
    for name, entry in config.agents.items():
        where = key_path("agents", name)
        for alias in entry.options.aliases:
            if (owner := handles.setdefault(alias.casefold(), name)) != name:
                yield f"{where}.aliases", f"{alias!r} already stands for the agent {owner!r}. Choose another."
        for trigger in entry.options.triggers:
            if (owner := triggers.setdefault(fold_trigger(trigger.strip()), name)) != name:
                yield f"{where}.triggers", f"{trigger!r} is already a trigger of {owner!r}. Choose another."


def _references(config: Config, disabled: Collection[str]) -> Iterator[Problem]:
    aliases = {alias.casefold(): name for name, e in config.agents.items() for alias in e.options.aliases}
    for where, kind, name in _named(config):
        known: Collection[str] = config.agents if kind == "agent" else config.channels
        if name in known:
            continue
        if kind == "agent" and name.casefold() in aliases:
            yield where, f"{name!r} is an alias. Write the agent's name, {aliases[name.casefold()]!r}."
        elif name in disabled:
            if not is_shared(config.nats):
                yield where, f"the {kind} {name!r} has enabled = false. Enable it, or name another."
        elif not is_shared(config.nats) or _is_near_miss(name, known):
            yield where, f"there is no {kind} named {name!r}. {nearest(name, known)}"
    for name, entry in config.agents.items():
        if name in entry.options.fallback:
            yield f"{key_path('agents', name)}.fallback", "an agent can't stand in for itself. Name another."
    for name, channel in config.channels.items():
        agent, allowed = channel.options.agent, channel.options.may_call
        if agent and allowed is not None and agent not in allowed:
            yield (
                f"{key_path('channels', name)}.may_call",
                f"it lacks the channel's own agent. Add {agent!r}.",
            )


def _named(config: Config) -> Iterator[tuple[str, str, str]]:
    """Every reference: its key, "agent" or "channel", and the name."""
    for name, agent in config.agents.items():
        where = key_path("agents", name)
        yield from ((f"{where}.may_call", "agent", callee) for callee in agent.options.may_call or ())
        yield from ((f"{where}.fallback", "agent", other) for other in agent.options.fallback)
        yield from ((f"{where}.may_post", "channel", to.partition(":")[0]) for to in agent.options.may_post)
    for name, channel in config.channels.items():
        where = key_path("channels", name)
        yield from ((f"{where}.may_call", "agent", callee) for callee in channel.options.may_call or ())
        if channel.options.agent is not None:
            yield f"{where}.agent", "agent", channel.options.agent
    for number, route in enumerate(config.routes, 1):
        yield f"routes[{number}].agent", "agent", route.agent
        if route.match.account is not None:
            yield f"routes[{number}].match.account", "channel", route.match.account
    for number, schedule in enumerate(config.schedules, 1):
        yield f"schedules[{number}].agent", "agent", schedule.agent
        if schedule.to is not None:
            yield f"schedules[{number}].to", "channel", schedule.to.partition(":")[0]


def _is_near_miss(name: str, known: Collection[str]) -> bool:
    """Whether this looks like a slip. "worker2" beside "worker1" and "gpu-b" beside "gpu-a" do not."""

    def stem(name: str) -> str:
        return re.sub(r"[_-]?\d+$|[_-].$", "", name)

    folded = name.casefold()
    others = {other.casefold() for other in known}
    strangers = [other for other in others if stem(other) != stem(folded)]
    return folded in others or bool(difflib.get_close_matches(folded, strangers, cutoff=0.75))


def _identities(config: Config) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    names: dict[str, str] = {}
    for name, ids in config.identities.items():
        where = key_path("identities", name)
        if (first := names.setdefault(name.casefold(), name)) != name:
            yield where, f"{first!r} is the same name, letter case aside. Join them or rename one."
        for one in ids:
            if not re.fullmatch(r"[^:\s]+(?::\S.*)?", one):
                yield where, f'expected channel:id, such as "telegram:42", got {one!r}.'
            elif name == EVERYONE and not one.endswith(f":{EVERYONE}"):
                yield where, f'expected a whole channel, such as "web:*", got {one!r}.'
            elif (owner := owners.setdefault(one, name)) != name:
                yield where, f"{one!r} already belongs to {owner!r}. An id can be only one person's."
    for one, name in owners.items():
        if (owner := owners.get(one.partition(":")[2], name)) != name and ":" not in one.partition(":")[2]:
            yield (
                key_path("identities", name),
                f"{one!r} is also {owner!r}, whose id has no channel. Add one.",
            )


def _channel_types(config: Config) -> Iterator[Problem]:
    """Routes and identities name a channel as its origins do, which for most channels is by type."""
    used = [(f"routes[{n}].match.channel", route.match.channel) for n, route in enumerate(config.routes, 1)]
    for name, ids in config.identities.items():
        used += [(key_path("identities", name), one.partition(":")[0]) for one in ids if ":" in one]
    types = {entry.type for entry in config.channels.values()}
    for where, word in used:
        entry = config.channels.get(word or "")
        if entry and word not in types and entry.connector and not entry.connector.traits.chosen_ids:
            yield (
                where,
                f"{word!r} is a channel's name, and would never match. Write its type, {entry.type!r}.",
            )


def _nats(nats: NatsSettings) -> Iterator[Problem]:
    if nats.listen and nats.url:
        yield "nats.listen", "it shares the embedded server, but with url there is none. Remove one of them."
    elif nats.listen:
        for key in ("token", "tls_cert", "tls_key"):
            if not getattr(nats, key):
                yield (
                    f"nats.{key}",
                    "missing; listen opens the server to others, so it needs a token and TLS.",
                )
    else:
        for key, partner in (*permutations(("tls_cert", "tls_key")), *permutations(("user", "password"))):
            if getattr(nats, key) and not getattr(nats, partner):
                yield f"nats.{partner}", f"missing; {key} needs it."
    if nats.replicas > 1 and not nats.url:
        yield (
            "nats.replicas",
            "the embedded server is a single node. Set url to a cluster, or remove this key.",
        )
