"""The ``websocket`` channel: a server for programs, and for agents that dial in."""

from agentmesh.builtin.websocket.channel import WebSocket

__all__ = ["WebSocket"]
