"""Hermes Agent as a mesh agent: by ACP, by its command line, or by the WebSocket of ``hermes serve``."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentmesh_hermes.acp import HermesAcp
    from agentmesh_hermes.cli import HermesCli
    from agentmesh_hermes.ws import HermesWs

__all__ = ["HermesAcp", "HermesCli", "HermesWs"]

_MODULES = {"HermesAcp": "acp", "HermesCli": "cli", "HermesWs": "ws"}


def __getattr__(name: str) -> object:
    # Whoever uses one connector does not pay for the imports of the others.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
