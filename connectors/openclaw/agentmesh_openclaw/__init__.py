"""The ``openclaw`` agent connector."""

from agentmesh_openclaw.connector import OpenClaw

__all__ = ["OpenClaw"]
