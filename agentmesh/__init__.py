"""Joins AI agents and chat channels over NATS, with sessions kept apart and loops that stop."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentmesh import sync
    from agentmesh.builtin.openai import OpenAI
    from agentmesh.chat import Progress
    from agentmesh.client.client import Client
    from agentmesh.client.connect import connect
    from agentmesh.envelope import Attachment, Kind, Origin, Question
    from agentmesh.errors import (
        AgentError,
        BusError,
        ConfigError,
        MeshError,
        NotRunning,
        Reason,
        Refused,
        UnknownAgent,
        UsageError,
    )
    from agentmesh.events import Event
    from agentmesh.mesh import Mesh
    from agentmesh.result import Message, Result
    from agentmesh.turn import Reply, Turn
    from agentmesh.usage import Usage

__all__ = [
    "AgentError",
    "Attachment",
    "BusError",
    "Client",
    "ConfigError",
    "Event",
    "Kind",
    "Mesh",
    "MeshError",
    "Message",
    "NotRunning",
    "OpenAI",
    "Origin",
    "Progress",
    "Question",
    "Reason",
    "Refused",
    "Reply",
    "Result",
    "Turn",
    "UnknownAgent",
    "Usage",
    "UsageError",
    "connect",
    "sync",
]

# Lightest first. Names load on first use, so that the command and connectors start without the runtime.
_MODULES = (
    "errors",
    "envelope",
    "events",
    "result",
    "turn",
    "chat",
    "client.client",
    "client.connect",
    "mesh",
    "builtin.openai",
)


def __getattr__(name: str) -> Any:
    if name == "sync":
        return import_module("agentmesh.sync")
    if name in __all__:
        for module in _MODULES:
            if value := getattr(import_module(f"agentmesh.{module}"), name, None):
                globals()[name] = value
                return value
    raise AttributeError(f"module 'agentmesh' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
