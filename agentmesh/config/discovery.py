"""Finds connectors by entry point. None is imported until it is asked for."""

from __future__ import annotations

import sys
from importlib.metadata import EntryPoint, entry_points

from agentmesh.connector import AgentConnector, ChannelConnector, Connector
from agentmesh.errors import ConfigError, describe, nearest

_GROUP = "agentmesh.connectors"
# Reading the entry points takes milliseconds, and a mesh may add hundreds of agents of one class.
_types: dict[type, str] = {}


def connector_types() -> list[str]:
    """Every installed value of ``type``."""
    return sorted(entry_points(group=_GROUP).names)


def load_connector(type: str) -> type[Connector]:
    """Imports the connector of this type, or raises ``ConfigError``."""
    points = {point.value: point for point in entry_points(group=_GROUP, name=type)}
    if not points:
        raise ConfigError(
            f"no connector of type {type!r} is installed. {nearest(type, connector_types())} "
            "For another type, install its package beside agentmesh."
        )
    if len(points) > 1:
        rivals = " and ".join(sorted(points))
        raise ConfigError(f"both {rivals} claim the type {type!r}. Uninstall one of their packages.")
    return _load(*points.values())


def type_of(connector: Connector) -> str:
    """The name of the connector's entry point, or else its class name in lower case."""
    cls = type(connector)
    if cls not in _types:
        names = (point.name for point in entry_points(group=_GROUP) if _points_to(point, cls))
        _types[cls] = min(names, default=cls.__name__.lower())
    return _types[cls]


def _load(point: EntryPoint) -> type[Connector]:
    try:
        loaded = point.load()
    except Exception as error:
        raise ConfigError(
            f"the connector {point.name!r} ({point.value}) can't be imported: {describe(error)}. "
            "Install its package again, with its dependencies."
        ) from error
    if not (isinstance(loaded, type) and issubclass(loaded, AgentConnector | ChannelConnector)):
        raise ConfigError(
            f"the entry point {point.name!r} ({point.value}) is not a subclass of AgentConnector or "
            "ChannelConnector. Its package must be corrected."
        )
    return loaded


def _points_to(point: EntryPoint, cls: type) -> bool:
    # The module may only re-export the class. If it was never imported, the class did not come from it.
    found: object = sys.modules.get(point.module)
    for name in (point.attr or "").split("."):
        found = getattr(found, name, None)
    return found is cls
