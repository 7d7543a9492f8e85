"""The ``a2a-server`` channel: each agent as an A2A agent, and each chain as a task."""

# First, since without the SDK it says which extra to install.
import agentmesh.builtin.a2a  # noqa: F401
from agentmesh.serve.a2a.channel import A2AServer

__all__ = ["A2AServer"]
