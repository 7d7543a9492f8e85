"""How two readings of a mesh.toml differ. Keys are named and values never, since they may be secrets."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import attrs

from agentmesh.config.model import AgentEntry, ChannelEntry, Config
from agentmesh.config.tables import key_path, keys_of
from agentmesh.errors import ConfigError
from agentmesh.settings import HttpSettings

T = TypeVar("T")

# Of the keys that every agent takes, a connector builds on these as it starts. The rest are read each turn.
_READ_AT_START = ("approvals", "concurrency", "workspace")
#: Stands among a Python agent's keys for the files of its handler.
CODE = "its code"


@attrs.frozen
class Change:
    """One table that is new, different or gone."""

    kind: Literal["added", "changed", "removed"]
    #: Such as ``agents.claw`` or ``mesh``.
    table: str
    keys: tuple[str, ...] = ()
    #: Whether this process runs it, and has to replace its connector.
    restarts: bool = False

    def __str__(self) -> str:
        keys = f": {', '.join(self.keys)}" if self.keys else ""
        return f"{self.kind} {self.table}{keys}{' (restarted)' * self.restarts}"


def refuse_fixed_keys(old: Config, new: Config) -> None:
    """These say where the state is, or are an address that agents' hosts have been given."""
    fixed = [
        *(f"mesh.{key}" for key in _differing(old.mesh, new.mesh) if key in ("name", "state_dir")),
        *(f"nats.{key}" for key in _differing(old.nats, new.nats)),
        *(f"http.{key}" for key in _differing(_http(old), _http(new)) if key == "listen"),
    ]
    if fixed:
        cure = "it can't change while the mesh runs. Put it back, or restart `agentmesh up`."
        raise ConfigError(*(f"{key}: {cure}" for key in fixed))


def between(old: Config, new: Config, new_code: Collection[str] = ()) -> list[Change]:
    """``new_code`` names the agents whose handlers were imported anew."""
    changes = [
        Change("changed", table, keys)
        for table, keys in (
            ("mesh", _differing(old.mesh, new.mesh)),
            ("http", _differing(_http(old), _http(new))),
        )
        if keys
    ]
    sections: dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]] = {
        "agents": (old.agents, new.agents),
        "channels": (old.channels, new.channels),
    }
    for section, (before, after) in sections.items():
        changes += _added_and_removed(section, before, after)
        for name in filter(before.__contains__, after):
            changes += _of_entry(key_path(section, name), before[name], after[name], name in new_code)
    if old.routes != new.routes:
        changes.append(Change("changed", "routes"))
    changes += _added_and_removed("identities", old.identities, new.identities)
    changes += [
        Change("changed", key_path("identities", name))
        for name, ids in new.identities.items()
        if old.identities.get(name, ids) != ids
    ]
    for schedule in dict.fromkeys((*old.schedules, *new.schedules)):
        if (is_new := schedule not in old.schedules) or schedule not in new.schedules:
            table = f"schedules ({schedule.cron} for {schedule.agent})"
            changes.append(Change("added" if is_new else "removed", table))
    return changes


def merged(changes: Iterable[Change]) -> list[Change]:
    """Of several nodes, each of which knows the keys of only its own connectors."""
    found: dict[tuple[str, str], Change] = {}
    for change in changes:
        first = found.get((change.kind, change.table), change)
        keys, restarts = tuple(dict.fromkeys(first.keys + change.keys)), first.restarts or change.restarts
        found[change.kind, change.table] = attrs.evolve(change, keys=keys, restarts=restarts)
    return list(found.values())


def _added_and_removed(section: str, old: Collection[str], new: Collection[str]) -> Iterator[Change]:
    yield from (Change("added", key_path(section, name)) for name in new if name not in old)
    yield from (Change("removed", key_path(section, name)) for name in old if name not in new)


def _of_entry(
    table: str, old: AgentEntry | ChannelEntry, new: AgentEntry | ChannelEntry, has_new_code: bool
) -> Iterator[Change]:
    common = _differing(old.options, new.options)
    if old.type != new.type or type(old.connector) is not type(new.connector):
        own: tuple[str, ...] = ("type",)
    else:
        own = _differing(old.connector, new.connector) + (CODE,) * has_new_code
    if own or common:
        restarts = bool(own) or any(key in _READ_AT_START for key in common)
        yield Change("changed", table, own + common, restarts and new.connector is not None)


def _differing(old: T, new: T) -> tuple[str, ...]:
    fields = keys_of(type(old)).items()
    return tuple(key for key, field in fields if getattr(old, field.name) != getattr(new, field.name))


def _http(config: Config) -> HttpSettings:
    return config.http or HttpSettings()
