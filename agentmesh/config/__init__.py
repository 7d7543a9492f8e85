"""Reads mesh.toml, and checks it and the same settings given in Python."""

from agentmesh.config.loader import load_config
from agentmesh.config.references import check_config
from agentmesh.config.rules import check_name
from agentmesh.config.source import find_config
from agentmesh.config.tables import build

__all__ = ["build", "check_config", "check_name", "find_config", "load_config"]
