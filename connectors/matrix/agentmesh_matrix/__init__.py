"""The Matrix channel of agentmesh."""

from agentmesh_matrix.channel import Matrix

__all__ = ["Matrix"]
