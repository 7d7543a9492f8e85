"""The ``hermes-ws`` agent: a client of ``hermes serve``."""

from agentmesh_hermes.ws.connector import HermesWs

__all__ = ["HermesWs"]
